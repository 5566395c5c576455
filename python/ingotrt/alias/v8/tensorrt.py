"""Makes `import tensorrt` give ingotrt.v8, where this folder is on the path."""

import sys

import ingotrt.v8

sys.modules[__name__] = ingotrt.v8
