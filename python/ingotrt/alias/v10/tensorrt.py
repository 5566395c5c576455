"""Makes `import tensorrt` give ingotrt, where this folder is on the path."""

import sys

import ingotrt

sys.modules[__name__] = ingotrt
