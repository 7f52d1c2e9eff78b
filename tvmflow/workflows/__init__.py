"""What users ask for, wired from the layers below."""
