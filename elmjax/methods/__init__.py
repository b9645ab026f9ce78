"""Where the parts meet: the settings, each method's recipe, and the life of a run."""
