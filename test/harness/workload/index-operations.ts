/** Indexes that come and go. They change no document, so the model has nothing to follow. */
import type { CreateIndexOptions } from '../../../engine/api/index-definitions.js';
import { IndexNotFoundError } from '../../../format/errors.js';
import { locate } from '../model/contents.js';
import type { Key } from '../model/documents.js';
import { checkIndexes } from '../model/indexes.js';
import { type Dice, MAIN, SESSIONS } from './dice.js';
import { type Args, type Operation, operation } from './operation.js';
import { styledPaths } from './styles.js';

export const INDEXED_COLLECTIONS: readonly string[] = [MAIN, SESSIONS].map((key) =>
  key.slice(0, -1),
);

interface IndexArgs extends Args {
  collection: Key;
  name: string;
  definition: Pick<CreateIndexOptions, 'on' | 'unique'>;
}

/** No two writes have one serial. */
function anyIndex({ random, style }: Dice): IndexArgs {
  const [name, definition] = random.chance(0.5)
    ? ['serial', { on: 'serial', unique: true }]
    : [`style${style}`, { on: styledPaths(style) }];
  return { keys: [], collection: random.pick([MAIN, MAIN, SESSIONS]), name, definition };
}

function unlessDropped(error: unknown): void {
  if (!(error instanceof IndexNotFoundError)) throw error;
}

export const INDEX_OPERATIONS: Record<string, Operation> = {
  createIndex: operation({
    weight: 4,
    ignoresLevel: true,
    generate: anyIndex,
    perform: (bucket, { collection, name, definition }) =>
      locate(bucket, collection)[0].createIndex(name, definition),
    effect() {},
  }),

  dropIndex: operation({
    weight: 1,
    ignoresLevel: true,
    generate: anyIndex,
    perform: (bucket, { collection, name }) =>
      locate(bucket, collection)[0].dropIndex(name).catch(unlessDropped),
    effect() {},
  }),

  readIndexes: operation({
    weight: 2,
    ignoresLevel: true,
    generate: (): Args => ({ keys: [] }),
    perform: async (bucket) =>
      void (await checkIndexes(bucket, INDEXED_COLLECTIONS).catch(unlessDropped)),
    effect() {},
  }),
};
