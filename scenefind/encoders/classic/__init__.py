"""The models of the two papers. They import torch, which the default profile avoids on a CPU."""
