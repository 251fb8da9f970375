"""PSNet (section 3), and the Faster R-CNN that it is compared with."""
