"""Write small GIS files for the tests."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyogrio
import pyproj
import shapely


def write_layer(path, table, shapes, crs, **options):
    """Write `table` with the geometries `shapes`, which are in `crs`."""
    wkb = pa.array(shapely.to_wkb(np.asarray(shapes, dtype=object)), pa.binary())
    columns = {name: pa.array(table[name]) for name in table} | {"geom": wkb}
    kind = next(shape for shape in shapes if shape is not None).geom_type
    pyogrio.write_arrow(
        pa.table(columns), path, geometry_name="geom", geometry_type=kind, crs=crs, **options
    )
    return path


def project_points(table, crs):
    """Return the `lon` and `lat` of `table` as an (n, 2) array in `crs`."""
    transformer = pyproj.Transformer.from_crs("EPSG:4326", crs, always_xy=True)
    return np.column_stack(transformer.transform(table["lon"], table["lat"]))


def write_points(path, table, crs, **options):
    """Write `table` with its `lon` and `lat` as point geometries in `crs`."""
    points = shapely.points(project_points(table, crs))
    return write_layer(path, table.drop(columns=["lon", "lat"]), points, crs, **options)


def make_plots(row_count=120, seed=0):
    """Return plots near New York, where the outcome rises to the east."""
    rng = np.random.default_rng(seed)
    lon, lat = rng.uniform(-74, -73, row_count), rng.uniform(40.5, 41, row_count)
    rain = rng.normal(size=row_count)
    height = rain + 3 * (lon + 73.5) + rng.normal(0, 0.3, row_count)
    return pd.DataFrame({"height": height, "rain": rain, "lon": lon, "lat": lat})
