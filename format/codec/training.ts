/**
 * Draws a codebook's shapes and dictionary from samples of different documents.
 *
 * Invariant: a codebook outlives its samples, so it takes only names and text that recur in many of
 * them. What one document alone held is gone with that document.
 */
import type { StoredCodebook } from '../manifest.js';
import { Codebook } from './codebook.js';
import { PROTOTYPE_NAME, SHAPE_FIELDS_MAX, SHAPES_MAX } from './shapes.js';

export interface Sample {
  body: Buffer;
  /** It is the JSON text of a value, which a codebook would have encoded by shape. */
  isShapeable: boolean;
}

export type Findings = Pick<StoredCodebook, 'shapes' | 'dictionary'>;

/** Long work, which may be paused after each step. */
export type Steps<Result> = Generator<void, Result>;

const RECURRENCES_MIN: number = 8;
/** Text is counted in overlapping pieces of this length, each of which makes an exact number. */
const PIECE_BYTES: number = 6;
/** The names of all shapes, as a share of the dictionary's room. */
const NAMES_SHARE: number = 1 / 2;

/** The shapes and the dictionary together have at most one and a half times `dictionaryBytes`. */
export function* train(samples: readonly Sample[], dictionaryBytes: number): Steps<Findings> {
  const values: unknown[] = [];
  const shapes = new Map<string, number>();
  for (const { body, isShapeable } of samples) {
    values.push(isShapeable ? JSON.parse(body.toString()) : undefined);
    for (const shape of shapesIn(values.at(-1), new Set()))
      shapes.set(shape, (shapes.get(shape) ?? 0) + 1);
    yield;
  }
  let room = NAMES_SHARE * dictionaryBytes;
  const usual = [...shapes]
    .filter(([, count]) => count >= RECURRENCES_MIN)
    .sort((a, b) => b[1] - a[1])
    .slice(0, SHAPES_MAX)
    .filter(([shape]) => (room -= Buffer.byteLength(shape)) >= 0)
    .map(([shape]) => ({ names: JSON.parse(shape) as string[] }));

  const shaper = draft({ shapes: usual, dictionary: Buffer.alloc(0) });
  const bodies: Buffer[] = [];
  for (const [index, { body, isShapeable }] of samples.entries()) {
    bodies.push((isShapeable && shaper.shapeOnly(values[index])) || body);
    yield;
  }
  return { shapes: usual, dictionary: yield* recurringText(bodies, dictionaryBytes) };
}

/** A codebook that no store lists, to try the findings with. */
export function draft(findings: Findings): Codebook {
  return new Codebook({ ...findings, number: 0, collectionId: 0, packedPermille: 0 });
}

/** What the samples would take with a codebook, or with none: as stored, and as text. */
export function* measure(
  samples: readonly Sample[],
  codebook: Codebook | undefined,
): Steps<{ packed: number; text: number }> {
  const totals = { packed: 0, text: 0 };
  for (const { body, isShapeable } of samples) {
    const shaped = isShapeable ? codebook?.shape(JSON.parse(body.toString())) : undefined;
    const { bytes, textBytes } = shaped ??
      codebook?.pack(body) ?? { bytes: body, textBytes: body.length };
    totals.packed += Math.min(bytes.length, body.length);
    totals.text += textBytes;
    yield;
  }
  return totals;
}

/** Adds the JSON text of each object's list of names. */
function shapesIn(value: unknown, found: Set<string>): Set<string> {
  for (const pending = [value]; pending.length > 0;) {
    const next = pending.pop();
    if (typeof next !== 'object' || next === null) continue;
    for (const member of Object.values(next)) pending.push(member);
    if (Array.isArray(next)) continue;
    const names = Object.keys(next);
    const isUsable = names.every((name) => name !== PROTOTYPE_NAME && name.isWellFormed());
    if (isUsable && names.length <= SHAPE_FIELDS_MAX) found.add(JSON.stringify(names));
  }
  return found;
}

/** The stretches of which every piece recurs, the most useful first. */
function* recurringText(bodies: readonly Buffer[], bytesMax: number): Steps<Buffer> {
  const pieces = new PieceCounts(bodies.reduce((sum, { length }) => sum + length, 0));
  const slotsByBody: Int32Array[] = [];
  for (const [index, body] of bodies.entries()) {
    slotsByBody.push(pieces.count(body, index + 1));
    yield;
  }

  const { counts } = pieces;
  const stretches: { text: Buffer; slots: Int32Array; usefulness: number }[] = [];
  for (const [index, slots] of slotsByBody.entries()) {
    for (let start = 0, end = 0; start < slots.length; start = ++end) {
      let usefulness = 0;
      for (; end < slots.length && counts[slots[end]!]! >= RECURRENCES_MIN; end++)
        usefulness += counts[slots[end]!]!;
      if (end === start) continue;
      const text = bodies[index]!.subarray(start, end + PIECE_BYTES - 1);
      stretches.push({ text, slots: slots.subarray(start, end), usefulness });
    }
    yield;
  }

  const chosen: Buffer[] = [];
  let room = bytesMax;
  for (const { text, slots } of stretches.sort((a, b) => b.usefulness - a.usefulness)) {
    // A piece that the dictionary has counts no longer.
    const first = slots.findIndex((slot) => counts[slot] !== 0);
    const last = slots.findLastIndex((slot) => counts[slot] !== 0);
    const fresh = text.subarray(first, last + PIECE_BYTES);
    if (first === -1 || fresh.length > room) continue;
    for (const slot of slots) counts[slot] = 0;
    chosen.push(fresh);
    room -= fresh.length;
    yield;
  }
  return Buffer.concat(chosen);
}

/** In how many bodies each piece occurs. */
class PieceCounts {
  /** By slot. */
  readonly counts: Uint16Array;
  readonly #pieces: Float64Array;
  /** The last body that each slot's piece was seen in, or 0 for a free slot. */
  readonly #lastBody: Uint16Array;

  constructor(bytes: number) {
    const slots = Math.ceil(1.25 * bytes) + 1;
    this.counts = new Uint16Array(slots);
    this.#pieces = new Float64Array(slots);
    this.#lastBody = new Uint16Array(slots);
  }

  /** Gives the slot of the piece at each offset. Bodies are numbered from 1. */
  count(body: Buffer, number: number): Int32Array {
    const pieces = this.#pieces;
    const lastBody = this.#lastBody;
    const slots = new Int32Array(Math.max(0, body.length - PIECE_BYTES + 1));
    for (let at = 0; at < slots.length; at++) {
      const low = body.readInt32LE(at);
      const high = body.readUInt16LE(at + 4);
      const piece = high * 2 ** 32 + low;
      let slot = (Math.imul(low ^ Math.imul(high, 0x85ebca6b), 0x9e3779b1) >>> 1) % pieces.length;
      while (lastBody[slot] !== 0 && pieces[slot] !== piece) slot = (slot + 1) % pieces.length;
      if (lastBody[slot] !== number) this.counts[slot]!++;
      pieces[slot] = piece;
      lastBody[slot] = number;
      slots[at] = slot;
    }
    return slots;
  }
}
