// What a store's files hold, and stores whose collections have a codebook.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { decodeManifest } from '../../dist/format/manifest.js';
import { filesIn } from './rigged.js';
import { eventually } from './stall.js';
import { checkpoint, range } from './store.js';

/** With a log this short, a codebook is drawn from 64 documents. */
export const QUICK_TRAINING = { vbuckets: 2, maxLogBytes: 1 << 20 };

export function manifestOf(dir) {
  return decodeManifest(readFileSync(join(dir, 'manifest-a')), 'manifest-a');
}

/** The names of the files in which `text`, a string or bytes, can be read. */
export function filesHolding(dir, text) {
  return filesIn(dir).filter((name) => readFileSync(join(dir, name)).includes(text));
}

/** Writes `valueOf(n)` under 100 keys, again and again, until the store has one more codebook in use. */
export async function train(bucket, docs, dir, valueOf, options) {
  const before = manifestOf(dir).codebookCeiling;
  let written = 0;
  await eventually(async () => {
    await Promise.all(
      range(100).map((n) => docs.upsert(`sample:${n}`, valueOf(written++), options)),
    );
    return manifestOf(dir).codebookCeiling > before;
  }, 'a codebook is saved');
  // Saves take turns, so the codebook's has ended when a later one has.
  await docs.upsert('sample:0', valueOf(0), options);
  await checkpoint(bucket);
}
