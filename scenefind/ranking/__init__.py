"""The score formula and its inputs. Pure NumPy, with no I/O."""
