"""Executors: they run jobs in workers, and survive their crashes."""
