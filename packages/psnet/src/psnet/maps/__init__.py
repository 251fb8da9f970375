"""GeoTIFFs in, and GeoJSON out."""
