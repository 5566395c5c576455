# Each target installs what it is missing first. CMake does the real work, in $(BUILD).
#
#   make            build/ingot, build/libingot.so and the Python package in build/python
#   make run        compile and run the example, or your own model: make run MODEL=file.onnx FLAGS=--fp16
#   make serve      serve a model with Triton on loopback: make serve MODEL=file.onnx PORT=8000
#   make video      build/ingot-app and the GStreamer element, build/libgstingot.so
#   make test       the C and Python tests (FLAGS go to pytest); make lint checks the style
#   make fuzz       a short run of each fuzz target; make races runs threads under ThreadSanitizer
#   make bench      Ingot beside its peers (FLAGS=--help for the choices)
#   make bundle     build/bundle, a folder that runs wherever it is copied
#   make aarch64    build/aarch64/bundle, the same for 64-bit Arm, compiled on x86-64
#   make install    into PREFIX, with files for pkg-config and CMake
BUILD ?= build
VENV ?= .venv
PREFIX ?= /usr/local
PORT ?= 8000
ARM = $(BUILD)/aarch64
export BUILD VENV MODEL PORT PREFIX

.PHONY: all run serve video test lint fuzz races bench bundle aarch64 install clean

all:
	@scripts/setup.sh build
	@test -f $(BUILD)/build.ninja || cmake -G Ninja -B $(BUILD) $(CMAKE_FLAGS)
	@cmake --build $(BUILD)

run: all
ifdef MODEL
	$(BUILD)/ingot --onnx="$$MODEL" $(FLAGS)
else
	$(BUILD)/ingot --onnx=examples/digits.onnx --shapes=image:1x1x8x8 --duration=1 $(FLAGS)
	$(BUILD)/examples/classify examples/digits.onnx
endif

serve: all
	@scripts/setup.sh serve
	@scripts/serve.sh "$$MODEL" "$$PORT" $(FLAGS)

video:
	@scripts/setup.sh video
	@$(MAKE) --no-print-directory all

test:
	@scripts/setup.sh test
	@$(MAKE) --no-print-directory all
	@if [ "$$(uname -m)" = x86_64 ] && command -v apt-get >/dev/null; then $(MAKE) --no-print-directory aarch64; fi
	@cmake --build $(BUILD) --target c_tests
	ctest --test-dir $(BUILD) --output-on-failure --parallel $$(nproc)
	INGOT_BUILD=$(abspath $(BUILD)) $(VENV)/bin/python -m pytest -q -n auto $(FLAGS)

lint: all
	@scripts/setup.sh lint
	scripts/lint.sh

fuzz: all
	@scripts/setup.sh fuzz
	scripts/fuzz.sh $(FLAGS)

races:
	@scripts/setup.sh fuzz
	scripts/races.sh

bench: all
	@scripts/setup.sh bench
	PYTHONPATH=$(BUILD)/python $(VENV)/bin/python -m bench --ingot $(BUILD)/ingot $(FLAGS)

bundle: all
	scripts/bundle.sh

aarch64:
	@BUILD=$(ARM) scripts/setup.sh aarch64
	@test -f $(ARM)/build.ninja || cmake -G Ninja -B $(ARM) --toolchain cmake/aarch64.cmake $(CMAKE_FLAGS)
	@cmake --build $(ARM)
	@BUILD=$(ARM) scripts/bundle.sh

install: all
	cmake --install $(BUILD) --prefix "$$PREFIX"

clean:
	rm -rf $(BUILD)
