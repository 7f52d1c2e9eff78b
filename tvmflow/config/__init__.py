"""Settings: what users type, parsed and checked."""
