"""Rendering helmets with stickers, for training and for range tests."""
