"""Builders of the larger report sections: performance, effects, segments and trends."""
