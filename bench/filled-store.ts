/** Stores with default options, filled with documents that do not compress. */
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { Collection } from '../engine/index.js';
import { concurrently } from './concurrently.js';
import { keyOf } from './documents.js';
import { noise } from './noise.js';

export const CALLERS: number = 64;

export function forEachId(count: number, step: (id: number) => Promise<unknown>): Promise<number> {
  return concurrently(CALLERS, (id) => id < count, step);
}

export function fill(docs: Collection, count: number, documentBytes: number): Promise<number> {
  return forEachId(count, (id) => docs.upsert(keyOf(id), noise(documentBytes, id)));
}

export async function inTemporaryFolder(work: (folder: string) => Promise<void>): Promise<void> {
  const folder = mkdtempSync(join(tmpdir(), 'settledb-bench-'));
  try {
    await work(folder);
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}
