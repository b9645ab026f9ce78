"""Problems to evolve programs for. Each implements `core.Task`."""
