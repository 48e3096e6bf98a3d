"""Agents: tool loops and conversations."""
