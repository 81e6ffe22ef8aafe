"""Fine-tuning a site's model on its reviews."""
