// Photo Sphere Viewer, with the outlines over it. It is given none of the user's text, which it
// would write as HTML, and no pose: the boxes are in the image's own frame.

const OFFLINE =
  "The panorama cannot be shown, because its viewer could not be loaded from cdn.jsdelivr.net. " +
  "You may be offline: connect to the internet, then reload this page.";
const NO_WEBGL = "The panorama cannot be shown, because this browser has no WebGL 2.";

/** Whether the keys belong to the field that has the focus. */
const isTyping = ({ target }) => target.matches("input:not([type=checkbox], [type=range])");

async function loadViewerLibrary() {
  const link = document.importNode(document.getElementById("viewer-style").content, true).children[0];
  const styled = new Promise((onload, onerror) => Object.assign(link, { onload, onerror }));
  document.head.prepend(link);
  try {
    return (await Promise.all([import("@photo-sphere-viewer/core"), styled]))[0];
  } catch {
    throw new Error(OFFLINE);
  }
}

/** A plain picture, on which to show the boxes of an image that has none. */
function blankPicture() {
  const canvas = Object.assign(document.createElement("canvas"), { width: 2, height: 1 });
  Object.assign(canvas.getContext("2d"), { fillStyle: "#30343b" }).fillRect(0, 0, 2, 1);
  return canvas.toDataURL();
}

/**
 * Where a picture lies. The viewer takes no crop that crosses the seam, so the crop is centred
 * and the sphere is turned. Its pixels need not be square: only the ratios count.
 */
function placement([west, south, east, north]) {
  const span = east > west ? east - west : east - west + 360;
  const middle = { yaw: (west + span / 2) * RADIANS, pitch: ((south + north) / 2) * RADIANS };
  const panoData = ({ width }) => {
    const perDegree = width / span;
    return {
      fullWidth: 360 * perDegree,
      fullHeight: 180 * perDegree,
      croppedWidth: width,
      croppedHeight: (north - south) * perDegree,
      croppedX: (180 - span / 2) * perDegree,
      croppedY: (90 - north) * perDegree,
    };
  };
  return { middle, panoData, sphereCorrection: { pan: -middle.yaw } };
}

class Sphere {
  #objects = [];
  #chosen;
  #extent;
  #middle = { pitch: 0 };

  /** `onPick` gets the object that was clicked, if any; `onLook` the camera, at each redraw. */
  constructor({ Viewer, EquirectangularAdapter, Cache }, container, { onPick, onLook }) {
    Cache.enabled = false;
    this.onLook = onLook;
    this.viewer = new Viewer({
      container,
      // The shader is exact at the poles, where a mesh bends the picture.
      adapter: EquirectangularAdapter.withConfig({ useXmpData: false, shader: true }),
      rendererParameters: { alpha: true, antialias: false },
      navbar: ["zoom", "caption", "fullscreen"],
      minFov: 2,
      maxFov: 130,
      defaultZoomLvl: 40,
      keyboard: "always",
      keyboardActions: {
        ArrowUp: "ROTATE_UP",
        ArrowDown: "ROTATE_DOWN",
        ArrowLeft: "ROTATE_LEFT",
        ArrowRight: "ROTATE_RIGHT",
      },
    });
    if (!this.viewer.renderer) {
      container.replaceChildren();
      throw new Error(NO_WEBGL);
    }
    this.canvas = Object.assign(document.createElement("canvas"), { id: "outlines" });
    this.viewer.container.append(this.canvas);
    this.viewer.addEventListener("render", () => this.#draw());
    this.viewer.addEventListener("click", ({ data }) => {
      if (!data.rightclick) onPick(objectAt(this.#objects, data.yaw / RADIANS, data.pitch / RADIANS));
    });
    this.viewer.addEventListener("key-press", (event) => {
      const { originalEvent: press } = event;
      if (isTyping(press) || press.target.type === "range") event.preventDefault();
    });
  }

  /** The camera stays as it is, unless this picture covers another part of the sphere. */
  async setPicture(url = blankPicture(), extent = [-180, -90, 180, 90]) {
    const { middle, ...placed } = placement(extent);
    const position = String(extent) === this.#extent ? undefined : middle;
    const options = { ...placed, position, transition: false, showLoader: false };
    await this.viewer.setPanorama(url, options);
    [this.#extent, this.#middle] = [String(extent), middle];
  }

  setObjects(objects, chosen) {
    [this.#objects, this.#chosen] = [objects, chosen];
    this.#draw();
  }

  /** The viewer's own key for this does not work where + needs Shift. */
  zoomBy(levels) {
    this.viewer.zoom(this.viewer.getZoomLevel() + levels);
  }

  /** Back from an object to the whole scene, facing the same way. */
  stepBack() {
    this.viewer.stopAnimation();
    this.viewer.rotate({ yaw: this.viewer.getPosition().yaw, pitch: this.#middle.pitch });
    this.viewer.zoom(this.viewer.config.defaultZoomLvl);
  }

  /** Centres a box, with room around it. */
  turnTo([lon, lat, fovX, fovY, roll]) {
    const { viewer } = this;
    const [cos, sin] = [Math.cos, Math.sin].map((f) => Math.abs(f(roll * RADIANS)));
    const [x, y] = [halfTangent(fovX), halfTangent(fovY)];
    const reach = Math.max(x * sin + y * cos, (x * cos + y * sin) / viewer.state.aspect);
    const fov = Math.max(20, (2 * Math.atan(2 * reach)) / RADIANS);
    const position = { yaw: lon * RADIANS, pitch: lat * RADIANS };
    const zoom = viewer.dataHelper.fovToZoomLevel(fov);
    if (matchMedia("(prefers-reduced-motion: reduce)").matches) {
      viewer.rotate(position);
      viewer.zoom(zoom);
    } else {
      viewer.animate({ ...position, zoom, speed: 500 });
    }
  }

  #draw() {
    const { yaw, pitch } = this.viewer.getPosition();
    const camera = { lon: yaw / RADIANS, lat: pitch / RADIANS, fovY: this.viewer.state.vFov };
    drawOutlines(this.canvas, camera, this.#objects, this.#chosen);
    this.onLook(camera);
  }
}
