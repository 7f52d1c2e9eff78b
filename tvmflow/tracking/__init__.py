"""The journal as MLflow shows it, the model flavor and the registry."""
