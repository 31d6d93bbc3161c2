// Runs the JavaScript peers for peers.py: one JSON request a line in, one JSON reply a line out.
// Usage: node peers.mjs NODE_MODULES
import fs from 'node:fs';
import path from 'node:path';
import readline from 'node:readline';
import { pathToFileURL } from 'node:url';

const load = (file) => import(pathToFileURL(path.join(process.argv[2], file)));
const bytes = (file) => new Uint8Array(fs.readFileSync(file));

// Replies own standard output.
console.log = console.info = console.error;

// splat-transform

async function openScene(peer, file, options) {
    const fileSystem = {
        createSource(name) {
            const one = new peer.MemoryReadFileSystem();
            one.set(name, bytes(name));
            return one.createSource(name);
        },
    };
    const inputFormat = peer.getInputFormat(file);
    const [scene] = await peer.readFile({ filename: file, inputFormat, options, params: [], fileSystem });
    return scene;
}

async function transform({ sources, target, level = 0, options = {} }) {
    const peer = await load('@playcanvas/splat-transform/dist/index.mjs');
    peer.logger.setVerbosity('quiet');
    const scenes = await Promise.all(sources.map((file) => openScene(peer, file, { lodSelect: [] })));
    const outputFormat = peer.getOutputFormat(target, options);
    const files = new peer.MemoryFileSystem();
    if (outputFormat === 'lod') {
        const mainSource = peer.stackLods(scenes);
        const layout = { iterations: 2, chunkCount: 1, chunkExtent: 16 };
        await peer.writeLodSource({ filename: target, mainSource, envSource: null, ...layout, ...options }, files);
    } else {
        const source = scenes[0].meta.numLods > 1 ? peer.selectLod(scenes[0], level) : scenes[0];
        const pool = peer.createChunkDataPool();
        await peer.writeSource({ filename: target, outputFormat, source, pool, options }, files);
    }
    for (const [name, data] of files.results) {
        const file = path.resolve(path.dirname(target), name);
        fs.mkdirSync(path.dirname(file), { recursive: true });
        fs.writeFileSync(file, data);
    }
}

// The two viewers give a row of floats for each splat: centre, lengths, w x y z, alpha, RGB, then RGB of
// each higher SH coefficient.

function saveRows(target, rows) {
    fs.writeFileSync(target, new Float32Array(rows.flat()));
    return rows.length;
}

function row(centre, lengths, turn, alpha, colour, sh) {
    return [...centre.toArray(), ...lengths.toArray(), turn.w, turn.x, turn.y, turn.z, alpha, ...colour, ...sh];
}

// GaussianSplats3D

async function gaussianSplats3D() {
    const peer = await load('@mkkellogg/gaussian-splats-3d/build/gaussian-splats-3d.module.js');
    return [peer, await load('three/build/three.module.js')];
}

// It defers its work through `window`, which would make the other peers take Node for a browser.
function withWindow(start) {
    globalThis.window = { setTimeout };
    try {
        return start();
    } finally {
        delete globalThis.window;
    }
}

async function gaussianSplats3DRead({ source, target }) {
    const [peer, three] = await gaussianSplats3D();
    const data = bytes(source).buffer;
    const splats = await withWindow(() => {
        if (source.endsWith('.ksplat')) return peer.KSplatLoader.loadFromFileData(data);
        return peer.SplatLoader.loadFromFileData(data, 0, 0, true);
    });
    const count = splats.getSplatCount();
    const degree = splats.getMinSphericalHarmonicsDegree();
    const width = 3 * ((degree + 1) ** 2 - 1);
    const stored = new Float32Array(count * width);
    const level = splats.compressionLevel;
    if (degree) splats.fillSphericalHarmonicsArray(stored, degree, undefined, 0, count - 1, 0, level);
    // The renderer takes SH as they are stored, and its shader widens them.
    const [low, high] = [splats.minSphericalHarmonicsCoeff, splats.maxSphericalHarmonicsCoeff];
    const sh = stored.map([(v) => v, three.DataUtils.fromHalfFloat, (v) => low + (high - low) * v / 255][level]);
    const [centre, lengths] = [new three.Vector3(), new three.Vector3()];
    const [turn, colour] = [new three.Quaternion(), new three.Vector4()];
    return saveRows(target, Array.from({ length: count }, (_, i) => {
        splats.getSplatCenter(i, centre);
        splats.getSplatScaleAndRotation(i, lengths, turn);
        splats.getSplatColor(i, colour);
        const [red, green, blue, alpha] = colour.divideScalar(255).toArray();
        return row(centre, lengths, turn, alpha, [red, green, blue], sh.subarray(i * width, (i + 1) * width));
    }));
}

async function gaussianSplats3DWrite({ source, target, level, degree, sectionSize }) {
    const [peer] = await gaussianSplats3D();
    const data = bytes(source).buffer;
    const splats = await withWindow(() => peer.PlyLoader.loadFromFileData(data, 0, level, true, degree, sectionSize));
    fs.writeFileSync(target, new Uint8Array(splats.bufferData));
}

// Spark

// It decodes in a web worker, whose script comes as a data URL. This runs the script on the same thread.
class InlineWorker {
    constructor(url) {
        this.inside = new EventTarget();
        this.inside.postMessage = (data) => setTimeout(() => this.onmessage({ data }));
        new Function('self', decodeURIComponent(url.slice(url.indexOf(',') + 1)))(this.inside);
    }

    postMessage(data) {
        setTimeout(() => this.inside.dispatchEvent(new MessageEvent('message', { data })));
    }

    terminate() {}
}

async function sparkRead({ source, target }) {
    const peer = await load('@sparkjsdev/spark/dist/spark.module.js');
    globalThis.Worker = InlineWorker;
    const loading = new peer.ExtSplats({ fileBytes: bytes(source), fileName: path.basename(source) });
    const splats = await loading.initialized.finally(() => delete globalThis.Worker);
    const textures = ['sh1', 'sh2', 'sh3a', 'sh3b'].map((name) => splats.extra[name]).filter(Boolean);
    const coefficients = [0, 3, 8, 8, 15][textures.length];
    return saveRows(target, Array.from({ length: splats.numSplats }, (_, i) => {
        const words = textures.flatMap((texture) => [...texture.subarray(4 * i, 4 * i + 4)]);
        const sh = words.slice(0, coefficients).flatMap((word) => peer.utils.decodeExtRgb(word).toArray());
        const { center, scales, quaternion, opacity, color } = splats.getSplat(i);
        return row(center, scales, quaternion, opacity, color.toArray(), sh);
    }));
}

async function sparkWrite({ source, target, version }) {
    const peer = await load('@sparkjsdev/spark/dist/spark.module.js');
    const inputs = [{ fileBytes: bytes(source), pathOrUrl: source }];
    fs.writeFileSync(target, (await peer.transcodeSpz({ inputs, version })).fileBytes);
}

const jobs = { transform, gaussianSplats3DRead, gaussianSplats3DWrite, sparkRead, sparkWrite };

for await (const line of readline.createInterface({ input: process.stdin })) {
    const request = JSON.parse(line);
    const reply = await jobs[request.job](request).then(
        (result) => ({ result }),
        (error) => ({ error: String(error?.stack ?? error) }),
    );
    process.stdout.write(`${JSON.stringify(reply)}\n`);
}
process.exit(0);
