"""The SigLIP network, with its preprocessing and postprocessing."""
