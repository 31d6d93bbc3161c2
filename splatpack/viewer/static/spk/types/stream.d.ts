import type { FetchOptions, Meta, Point, SpkError, SpkReader } from "./main.js";

export interface StreamOptions extends Pick<FetchOptions, "request"> {
  /** The error on screen, in pixels, to refine to. 0 is the finest level of all in view. Default: 1. */
  detail?: number;
  /** The most splats to draw. Default: 4 million, or 1 million on a phone or tablet. */
  budget?: number;
  /** The point of the scene's world that becomes (0, 0, 0). Default: the file's own `meta.origin`. */
  origin?: Point;
  /** Multiplies positions and sizes before the engine rounds them. Default: 1. */
  scale?: number;
}

export interface SceneInfo {
  count: number;
  sh_degree: number;
  meta: Meta;
  /** A good first view, if the file has one. `fov` is in degrees, across the shorter side of the picture. */
  view: { eye: Point; target: Point; up: Point; fov: number } | null;
}

export interface StreamEvents {
  /** Something has arrived or changed. An application that draws on demand should draw. */
  progress: Event;
  /** `message` is one line that names the file. */
  error: Event & { error: SpkError; message: string };
  dispose: Event;
}

/** One file, fetched and decoded as far as the camera needs it. */
export interface Stream extends EventTarget {
  detail: number;
  budget: number;
  /** Null until the head of the file has come. */
  readonly reader: SpkReader | null;
  readonly loadedBytes: number;
  readonly drawnCount: number;
  /** Whether the budget holds the detail down. */
  readonly isLimited: boolean;
  readonly isBusy: boolean;
  /** One line for each thing that has gone wrong. */
  readonly errors: ReadonlySet<string>;
  /** Resolves once the head of the file has come. */
  opened(): Promise<SceneInfo>;
  /** Resolves once the engine has all that the view needs, and rejects then if any of it has failed. */
  settled(): Promise<void>;
  /** Asks again for what has failed. */
  retry(): void;
  /** Ends the requests, frees the memory, and takes the splats out of the scene. */
  dispose(): void;
  addEventListener<Name extends keyof StreamEvents>(
    name: Name,
    listener: (event: StreamEvents[Name]) => void,
    options?: boolean | AddEventListenerOptions,
  ): void;
  addEventListener(...parameters: Parameters<EventTarget["addEventListener"]>): void;
}
