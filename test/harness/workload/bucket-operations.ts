/** Calls on the bucket as a whole. */
import { join } from 'node:path';
import { checkpoint } from '../../../engine/api/bulk.js';
import { COLLECTION, Refusal, splitKey } from '../model/documents.js';
import { SCRATCH, SCRATCH_KEYS, stockKeys } from './dice.js';
import { type Args, type Operation, operation } from './operation.js';

const { scope, collection } = splitKey(SCRATCH);
const noKeys = (): Args => ({ keys: [] });
const scratchKeys = (): Args => ({ keys: [SCRATCH, ...SCRATCH_KEYS, ...stockKeys(SCRATCH)] });

export interface BackupArgs extends Args {
  folderName: string;
}

export const BUCKET_OPERATIONS: Record<string, Operation> = {
  createCollection: operation({
    weight: 3,
    promises: 'itself',
    generate: scratchKeys,
    perform: (bucket) => bucket.collections().createCollection(collection, scope),
    effect(draft) {
      if (draft.get(SCRATCH) !== undefined) throw new Refusal('COLLECTION_EXISTS');
      draft.set(SCRATCH, COLLECTION);
    },
  }),

  dropCollection: operation({
    weight: 1,
    promises: 'itself',
    generate: scratchKeys,
    perform: (bucket) => bucket.collections().dropCollection(collection, scope),
    effect(draft, { keys }) {
      if (draft.get(SCRATCH) === undefined) throw new Refusal('COLLECTION_NOT_FOUND');
      for (const key of keys) draft.set(key, undefined);
    },
  }),

  persisted: operation({
    weight: 2,
    promises: 'all-before',
    generate: noKeys,
    perform: (bucket) => bucket.persisted(),
    effect() {},
  }),

  checkpoint: operation({ weight: 1, generate: noKeys, perform: checkpoint, effect() {} }),

  compact: operation({
    weight: 2,
    generate: noKeys,
    perform: async (bucket) => void (await bucket.compact()),
    effect() {},
  }),

  /** What it has copied is checked after each crash. */
  backup: operation({
    weight: 1,
    generate: (dice): BackupArgs => ({ keys: [], folderName: `${dice.serial()}` }),
    perform: async (bucket, { folderName }, _options, { backupsFolder }) =>
      void (await bucket.backup(join(backupsFolder, folderName))),
    effect() {},
  }),

  /** Only ever called by name. */
  close: operation({
    weight: 0,
    promises: 'all-before',
    generate: noKeys,
    perform: (bucket) => bucket.close(),
    effect() {},
  }),
};
