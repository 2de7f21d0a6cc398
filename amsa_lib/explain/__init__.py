"""Heat maps: Grad-CAM, an adapter for the grad-cam library, and CBAM's attention weights."""
