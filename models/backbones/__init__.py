"""Pretrained networks that give features: `Backbone`, the hub, and one file for each family."""
