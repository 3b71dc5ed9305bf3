/**
 * Lets the paths of one call share their walk over a long text. Whatever one path passes over is
 * noted as stretches of items, which the next can cross in one step.
 *
 * Invariant: a stretch is whole items of one container, from just past the item before them or the
 * opening bracket, and none has a name that a path of the call has at that level.
 */
import type { Path, Step } from './path.js';

/** No shorter stretch is noted, so a text costs few notes, and a path walks little of it again. */
export const STRETCH_BYTES_MIN: number = 4 * 1024;
/** Each path walks a shorter text by itself. */
const TEXT_BYTES_MIN: number = 32 * 1024;
/** The spare bytes in a copy that is edited in place. */
const GROWTH_BYTES: number = 64 * 1024;

export interface Stretch {
  from: number;
  to: number;
  items: number;
  hasContainers: boolean;
}

/** What the paths ask for in the containers of one level. */
export interface Level {
  steps: Step[];
  /** Of the names among the steps, as JSON strings. */
  spellings: Buffer[];
  /** In the order of the text. They do not overlap. */
  stretches: Stretch[];
}

let current: SharedWalk | undefined;

/**
 * Runs `work`, which must follow only these paths, and keep no long text once it has edited it. What
 * is not a path, such as the error of one that does not parse, is left out.
 */
export function sharingWalks<Result>(paths: readonly (Path | Error)[], work: () => Result): Result {
  const outer = current;
  current = paths.length > 1 ? new SharedWalk(paths) : undefined;
  try {
    return work();
  } finally {
    current = outer;
  }
}

/** Undefined unless `text` is long, and `sharingWalks` is running. */
export function sharedWalkOf(text: Buffer): SharedWalk | undefined {
  return text.length < TEXT_BYTES_MIN ? undefined : current?.over(text);
}

export class SharedWalk {
  readonly #paths: readonly (Path | Error)[];
  #text: Buffer | undefined;
  /** The buffer that `#text` starts, once that is a copy which nobody else has. */
  #room: Buffer | undefined;
  #levels: (Level | undefined)[] = [];

  constructor(paths: readonly (Path | Error)[]) {
    this.#paths = paths;
  }

  /** Forgets what it knows of any other text. */
  over(text: Buffer): this {
    if (text === this.#text) return this;
    this.#text = text;
    this.#room = undefined;
    this.#levels = [];
    return this;
  }

  /** The root is at level 1. */
  level(level: number): Level {
    return (this.#levels[level] ??= this.#newLevel(level));
  }

  /** Replaces a range of the text. Only the first edit copies it all, and the old text is then spoilt. */
  splice(start: number, end: number, inserted: Buffer): Buffer {
    const text = this.#text!;
    const growth = inserted.length - (end - start);
    const length = text.length + growth;
    if (this.#room === undefined || this.#room.length < length) {
      this.#room = Buffer.allocUnsafe(length + GROWTH_BYTES);
      text.copy(this.#room, 0, 0, start);
      text.copy(this.#room, end + growth, end);
    } else if (growth !== 0) {
      this.#room.copyWithin(end + growth, end, text.length);
    }
    inserted.copy(this.#room, start);
    for (const level of this.#levels) {
      if (level === undefined) continue;
      level.stretches = level.stretches.filter(
        ({ from, to }) => to <= start || (from >= end && from > start),
      );
      for (const stretch of level.stretches) {
        if (stretch.to <= start) continue;
        stretch.from += growth;
        stretch.to += growth;
      }
    }
    return (this.#text = this.#room.subarray(0, length));
  }

  #newLevel(level: number): Level {
    const steps = this.#paths.flatMap((path) =>
      path instanceof Error ? [] : path.steps.slice(level - 1, level),
    );
    const names = new Set(steps.filter((step) => typeof step === 'string'));
    const spellings = [...names].map((name) => Buffer.from(JSON.stringify(name)));
    return { steps: [...new Set(steps)], spellings, stretches: [] };
  }
}

/** The index of the first stretch that starts at `position` or later. */
export function firstStretchFrom({ stretches }: Level, position: number): number {
  let low = 0;
  let high = stretches.length;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (stretches[middle]!.from < position) low = middle + 1;
    else high = middle;
  }
  return low;
}
