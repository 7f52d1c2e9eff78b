"""Run state as tables, figures and pages."""
