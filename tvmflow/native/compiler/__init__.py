"""From schedules to libraries."""
