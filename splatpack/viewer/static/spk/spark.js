// Streams a .spk into a three.js scene that has a SparkRenderer.

import { ExtSplats, SplatGenerator, SplatMesh } from "@sparkjsdev/spark";
import { Matrix4, Vector2, Vector3 } from "three";
import { openStream } from "./pool.js";

const SH_TEXTURES = ["sh1", "sh2", "sh3a", "sh3b"];

/** Gives a `Stream` at once, with an `object` to add to the scene. */
export function loadSpk(url, { camera, ...options } = {}) {
  const stream = openStream(url, "spark", options);
  const { object } = new SparkTarget(stream, camera);
  stream.addEventListener("dispose", () => object.removeFromParent());
  return Object.assign(stream, { object });
}

/** Gives each block a mesh under one object; Spark sorts them all together. See `Stream` for what a target is. */
class SparkTarget {
  object;
  hasDrawn = false;
  #camera;
  /** What Spark passes to each of its objects before a frame. */
  #frame;

  constructor(stream, camera) {
    this.#camera = camera;
    this.object = new SplatGenerator({
      update: (frame) => {
        this.#frame = frame;
        this.hasDrawn ||= this.object.children.some((child) => child instanceof SplatMesh);
        stream.update(this, Math.min(frame.deltaTime, 0.1));
      },
    });
    this.object.name = "spk";
  }

  view() {
    const { renderer, renderSize } = this.#frame;
    const camera = this.#camera ?? this.#frame.camera;
    if (!this.object.visible) return null;
    this.object.updateWorldMatrix(true, false);
    const toObject = this.object.matrixWorld.clone().invert().multiply(camera.matrixWorld);
    return {
      eye: new Vector3().setFromMatrixPosition(toObject).toArray(),
      clip: new Matrix4().multiplyMatrices(camera.projectionMatrix, toObject.invert()).elements,
      projection: camera.projectionMatrix.elements,
      height: renderSize?.y || renderer.getDrawingBufferSize(new Vector2()).y,
    };
  }

  add({ textures: [centres, shapes, ...higher], count }) {
    const extra = Object.fromEntries(higher.map((words, i) => [SH_TEXTURES[i], words]));
    const mesh = new SplatMesh({
      extSplats: new ExtSplats({ extArrays: [centres, shapes], numSplats: count, extra }),
    });
    mesh.layers = this.object.layers;
    return mesh;
  }

  show(mesh, isShown) {
    if (!isShown) return void mesh.removeFromParent();
    this.object.add(mesh);
    // Spark has already listed the objects to prepare for this frame. Without this, the block would blink.
    mesh.frameUpdate({ ...this.#frame, object: mesh });
  }

  remove(mesh) {
    mesh.dispose();
  }
}
