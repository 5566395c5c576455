"""What the tests of the TensorRT API share: a logger that remembers, and memory on whichever device is in use."""

import numpy as np

import ingotrt as trt


class Recorder(trt.ILogger):
    def __init__(self):
        trt.ILogger.__init__(self)
        self.messages = []

    def log(self, severity, msg):
        self.messages.append((severity, msg))

    def take(self, severity=trt.Logger.ERROR):
        """The messages of this severity since the last call, as one text."""
        text = "\n".join(msg for given, msg in self.messages if given == severity)
        self.messages.clear()
        return text


class Memory:
    """An array where the engine can reach it."""

    def __init__(self, array, device):
        self.host = np.array(array, order="C")
        self.gpu = None
        if device == "gpu":
            import torch

            self.gpu = torch.from_numpy(self.host.reshape(-1).view(np.uint8)).cuda()
        self.address = self.host.ctypes.data if self.gpu is None else self.gpu.data_ptr()

    def read(self):
        if self.gpu is None:
            return self.host
        return self.gpu.cpu().numpy().view(self.host.dtype).reshape(self.host.shape)


def start(logger, api=trt):
    """A builder, an empty network, and a config that builds quickly and in true float32."""
    builder = api.Builder(logger)
    config = builder.create_builder_config()
    config.builder_optimization_level = 0
    config.clear_flag(api.BuilderFlag.TF32)
    return builder, builder.create_network(1 << int(api.NetworkDefinitionCreationFlag.EXPLICIT_BATCH)), config


def parse(graph, logger, api=trt):
    builder, network, config = start(logger, api)
    assert api.OnnxParser(network, logger).parse(graph.model().SerializeToString()), logger.take()
    return builder, network, config


def compile_network(builder, network, config, api=trt):
    plan = builder.build_serialized_network(network, config)
    assert plan is not None, builder.logger.take()
    return api.Runtime(builder.logger).deserialize_cuda_engine(plan)


def infer(context, feeds, device):
    """Runs the way NVIDIA's samples do, and returns the outputs by name."""
    engine = context.engine
    memory = {name: Memory(value, device) for name, value in feeds.items()}
    for name, value in feeds.items():
        assert context.set_input_shape(name, value.shape)
    names = [engine.get_tensor_name(i) for i in range(engine.num_io_tensors)]
    outputs = [name for name in names if engine.get_tensor_mode(name) == trt.TensorIOMode.OUTPUT]
    for name in outputs:
        dtype = trt.nptype(engine.get_tensor_dtype(name))
        memory[name] = Memory(np.zeros(tuple(context.get_tensor_shape(name)), dtype), device)
    for name in names:
        assert context.set_tensor_address(name, memory[name].address)
    assert context.execute_async_v3(0)
    return {name: memory[name].read() for name in outputs}
