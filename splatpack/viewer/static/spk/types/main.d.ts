export type Point = [number, number, number];

/** Turns one zstd frame into its bytes. `loadZstd` promises one, and fzstd's `decompress` is another. */
export type Decompress = (frame: Uint8Array) => Uint8Array;

export type ExtraColumn =
  | Uint8Array
  | Uint16Array
  | Uint32Array
  | BigUint64Array
  | Int8Array
  | Int16Array
  | Int32Array
  | BigInt64Array
  | Float32Array
  | Float64Array;

/** Flat arrays with a row for each splat, and the meanings of the trainer's PLY. */
export interface Splats {
  count: number;
  /** x, y, z, relative to `meta.origin`. */
  positions: Float32Array;
  /** Natural logarithms of three standard deviations. */
  log_scales: Float32Array;
  /** A quaternion w, x, y, z of any length. All zeros is the identity. */
  rotations: Float32Array;
  /** Logits. */
  opacities: Float32Array;
  /** Red, green and blue. The base colour is 0.5 + 0.28209479177387814 × this. */
  sh_dc: Float32Array;
  /** The higher coefficients of red, then green, then blue: 0, 3, 8, 15 or 24 of each, by degree. */
  sh_rest: Float32Array;
  extras: Map<string, ExtraColumn>;
}

export interface Meta {
  mode: "default" | "antialiased" | "2dgs";
  origin: Point;
  /** The directions of +x, +y and +z, such as "RDF". */
  axes?: string;
  crs?: string;
  comments?: string[];
  /** How the file was made. */
  settings?: Record<string, unknown>;
}

export interface Scene extends Splats {
  sh_degree: number;
  meta: Meta;
}

export interface Description {
  sh_degree: number;
  /** Whether the file has levels of detail. */
  tree: boolean;
  meta: Meta;
  /** The name and type of each extra column. */
  extras: [string, string][];
  stages: { id: string; attributes: string[] }[];
}

/** An entry of a file's index. */
export interface Block {
  number: number;
  offset: number;
  size: number;
  count: number;
  low: Point;
  high: Point;
  parent: Block | null;
  depth: number;
  childCount: number;
  /** Those that the index has given so far. */
  children: Block[];
  /** As a stand-in for its leaves, in scene units. */
  error: number;
}

/** A file is damaged, cut short, out of reach, or not one that this decoder reads. The message is one line. */
export class SpkError extends Error {}

/** Decodes a whole file on the calling thread. */
export function decodeSpk(file: ArrayBuffer | ArrayBufferView, decompress?: Decompress): Promise<Scene>;

export interface FetchOptions {
  /** For every `fetch`: headers, credentials and so on. */
  request?: Omit<RequestInit, "signal">;
  signal?: AbortSignal;
  onProgress?: (loadedBytes: number, totalBytes: number | null) => void;
}

/** Downloads a file and decodes it as it arrives, in web workers where there are any. */
export function fetchSpk(url: string | URL, options?: FetchOptions): Promise<Scene>;

export function loadZstd(): Promise<Decompress>;

/** A file's header and index, read by range. */
export class SpkReader {
  private constructor();
  /**
   * `read` gives fewer bytes than `length` only where the file ends. `trueLength` gives the file's length, if
   * that is known, for the message about a file that is cut short.
   */
  static open(
    read: (offset: number, length: number) => Uint8Array | Promise<Uint8Array>,
    decompress: Decompress,
    trueLength?: () => number | null,
  ): Promise<SpkReader>;
  /** Bytes in the file. */
  readonly size: number;
  /** Splats in the scene at full detail. */
  readonly count: number;
  readonly blockCount: number;
  readonly description: Description;
  readonly tables: Uint8Array;
  /** Those of the index pages read so far. */
  readonly blocks: Block[];
  readonly hasWholeIndex: boolean;
  /** Adds the next index page's entries to `blocks`. Wait for one call before making the next. */
  readPage(): Promise<void>;
  /** The records of these blocks, with one read for each run of neighbours in the file. */
  readBlocks(blocks: Block[]): Promise<Uint8Array[]>;
}

/** Decodes the blocks of one file. Its first two arguments survive `postMessage`. */
export class BlockDecoder {
  constructor(description: Description, tables: Uint8Array, decompress: Decompress);
  /** With the block's `entry`, its count is checked too, and errors name the block. */
  decode(record: Uint8Array, entry?: Pick<Block, "number" | "offset" | "count">): Splats;
}
