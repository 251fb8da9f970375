"""The page behind `sphgeom show`: its pictures, its data, and the HTML, CSS and JavaScript."""
