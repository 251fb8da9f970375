// Boxes as a pinhole camera sees them, where their great circles are straight lines.
// Angles are degrees, and vectors are sphgeom's: x toward (0, 0), y toward (90, 0), z up.

const RADIANS = Math.PI / 180;
const CAPTION_HEIGHT = 19;
const MOST_CAPTIONS = 200;

const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const mix = (a, p, b, q) => a.map((_, axis) => a[axis] * p + b[axis] * q);
const halfTangent = (fov) => Math.tan((fov * RADIANS) / 2);

/** The vectors ahead, right and up of a camera or a box. */
function frameAt(lon, lat, roll = 0) {
  const [cos, sin] = [Math.cos, Math.sin].map((f) => (angle) => f(angle * RADIANS));
  const ahead = [cos(lat) * cos(lon), cos(lat) * sin(lon), sin(lat)];
  const east = [-sin(lon), cos(lon), 0];
  const north = [-sin(lat) * cos(lon), -sin(lat) * sin(lon), cos(lat)];
  return [ahead, mix(east, cos(roll), north, sin(roll)), mix(east, -sin(roll), north, cos(roll))];
}

/** The compass bearing of a point, in words. A GPano roll is the opposite of a box's. */
function bearing(lon, lat, [heading, pitch, roll]) {
  const [point] = frameAt(lon, lat);
  const axes = frameAt(heading, pitch, -roll);
  const [north, east] = [0, 1].map((part) => dot(point, axes.map((axis) => axis[part])));
  const degrees = (Math.round(Math.atan2(east, north) / RADIANS) + 360) % 360;
  return `${degrees}° ${["N", "NE", "E", "SE", "S", "SW", "W", "NW"][Math.round(degrees / 45) % 8]}`;
}

function cornersOf([lon, lat, fovX, fovY, roll]) {
  const [ahead, right, up] = frameAt(lon, lat, roll);
  return [[-1, 1], [1, 1], [1, -1], [-1, -1]].map(([x, y]) =>
    mix(ahead, 1, mix(right, x * halfTangent(fovX), up, y * halfTangent(fovY)), 1));
}

/** The smallest of `objects` that holds a point, so that one inside another can be picked. */
function objectAt(objects, lon, lat) {
  const [point] = frameAt(lon, lat);
  const holds = ({ box: [boxLon, boxLat, fovX, fovY, roll] }) => {
    const [depth, x, y] = frameAt(boxLon, boxLat, roll).map((axis) => dot(axis, point));
    return Math.abs(x) <= halfTangent(fovX) * depth && Math.abs(y) <= halfTangent(fovY) * depth;
  };
  const size = ({ box }) => box[2] * box[3];
  return objects.filter(holds).sort((a, b) => size(a) - size(b))[0];
}

/** The part of a polygon that lies on the side of a plane to which `normal` points. */
function clipped(polygon, normal) {
  return polygon.flatMap((start, index) => {
    const end = polygon[(index + 1) % polygon.length];
    const [from, to] = [dot(start, normal), dot(end, normal)];
    const kept = from >= 0 ? [start] : [];
    return from >= 0 === to >= 0 ? kept : [...kept, mix(start, Math.abs(to), end, Math.abs(from))];
  }).map((point) => mix(point, 1 / Math.hypot(...point), point, 0));
}

/** A function from a box's corners to its polygon in pixels, cut off just outside the canvas. */
function projector({ lon, lat, fovY }, width, height) {
  const [ahead, right, up] = frameAt(lon, lat);
  const focal = height / 2 / halfTangent(fovY);
  const margin = 8; // wider than a line, so that the cuts are not seen
  const sides = [1, -1].flatMap((sign) => [
    mix(ahead, width / 2 + margin, right, sign * focal),
    mix(ahead, height / 2 + margin, up, sign * focal),
  ]);
  return (corners) => {
    if (sides.some((side) => corners.every((corner) => dot(corner, side) < 0))) return [];
    return sides.reduce(clipped, corners).map((point) => {
      const scale = focal / dot(point, ahead);
      return [width / 2 + dot(point, right) * scale, height / 2 - dot(point, up) * scale];
    });
  };
}

/** Draws `objects`, which are best first, as `camera` sees them. */
function drawOutlines(canvas, camera, objects, chosen) {
  const { clientWidth: width, clientHeight: height } = canvas;
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const pen = canvas.getContext("2d");
  pen.scale(canvas.width / width, canvas.height / height);
  pen.lineJoin = "round";
  const project = projector(camera, width, height);
  const seen = objects
    .map((object) => ({ object, polygon: project((object.corners ??= cornersOf(object.box))) }))
    .filter(({ polygon }) => polygon.length)
    .sort((a, b) => (b.object === chosen) - (a.object === chosen));
  for (const { object, polygon } of seen.toReversed()) {
    const thickness = object === chosen ? 4 : 2;
    pen.beginPath();
    for (const point of polygon) pen.lineTo(...point);
    pen.closePath();
    pen.setLineDash(object.dashed ? [9, 7] : []);
    for (const [colour, extra] of [["#0009", 2], [object.colour, 0]]) {
      [pen.strokeStyle, pen.lineWidth] = [colour, thickness + extra];
      pen.stroke();
    }
  }
  drawCaptions(pen, seen.slice(0, MOST_CAPTIONS), width);
}

/** Names each polygon at its top, unless a better one's name is there. */
function drawCaptions(pen, seen, canvasWidth) {
  pen.font = "600 13px system-ui, sans-serif";
  pen.textBaseline = "middle";
  const taken = [];
  for (const { object, polygon } of seen) {
    const width = Math.min(pen.measureText(object.caption).width + 10, canvasWidth);
    const rank = ([x, y]) => y + x / 4; // of a nearly level edge, the left end
    const [cornerX, cornerY] = polygon.reduce((a, b) => (rank(b) < rank(a) ? b : a));
    const x = Math.max(0, Math.min(cornerX - 1, canvasWidth - width));
    const y = Math.max(0, cornerY - CAPTION_HEIGHT);
    const covers = (other) =>
      x < other.x + other.width && other.x < x + width && Math.abs(y - other.y) < CAPTION_HEIGHT;
    if (taken.some(covers)) continue;
    taken.push({ x, y, width });
    pen.fillStyle = object.colour;
    pen.fillRect(x, y, width, CAPTION_HEIGHT);
    pen.fillStyle = "#000";
    pen.fillText(object.caption, x + 5, y + CAPTION_HEIGHT / 2 + 1, width - 10);
  }
}
