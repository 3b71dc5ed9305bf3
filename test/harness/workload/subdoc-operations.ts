/** Calls that edit a part of a JSON document, its xattrs, or a data structure. */
import type { Collection } from '../../../engine/api/collection.js';
import type { WriteOptions } from '../../../engine/api/options.js';
import { MutateInSpec } from '../../../engine/api/subdoc/specs.js';
import { locate } from '../model/contents.js';
import { type Key, Refusal } from '../model/documents.js';
import { LIST_KEY, MAP_KEY, SET_KEY } from './dice.js';
import { anyKey } from './document-operations.js';
import { type Operation, operation } from './operation.js';

/** The second is a system xattr, which outlives its document in the tombstone. */
const XATTR_NAMES: readonly string[] = ['note', '_audit'];

/** `change` alters the parsed content, or throws a Refusal, and returns what `call` must. */
function structure<Content>(
  key: Key,
  empty: Content,
  call: (
    collection: Collection,
    id: string,
    item: number,
    options: WriteOptions,
  ) => Promise<unknown>,
  change: (content: Content, item: number) => unknown,
): Operation {
  return operation({
    weight: 2,
    queues: true,
    generate: (dice) => ({ keys: [key], item: dice.serial() }),
    perform: async (bucket, { item }, options) => ({
      value: await call(...locate(bucket, key), item, options),
    }),
    effect(draft, { item }) {
      const old = draft.get(key) ?? {
        body: JSON.stringify(empty),
        flags: 0,
        expiry: 0,
        xattrs: {},
      };
      const content = JSON.parse(old.body) as Content;
      const value = change(content, item);
      draft.set(key, { ...old, body: JSON.stringify(content) });
      return value;
    },
  });
}

export const SUBDOC_OPERATIONS: Record<string, Operation> = {
  /** Two fields and an xattr change together or not at all. */
  mutateIn: operation({
    weight: 6,
    queues: true,
    generate: (dice) => ({ keys: [dice.key()] as const, serial: dice.serial() }),
    async perform(bucket, { keys: [key], serial }, options) {
      const [collection, id] = locate(bucket, key);
      const specs = [
        MutateInSpec.upsert('editor', serial, { xattr: true }),
        MutateInSpec.replace('serial', serial),
        MutateInSpec.increment('edits', 1),
      ];
      const result = await collection.mutateIn(id, specs, { ...options, preserveExpiry: true });
      return { results: [result], value: result.content[2]!.value };
    },
    effect(draft, { keys: [key], serial }) {
      const old = draft.require(key);
      if (!old.body.startsWith('{')) throw new Refusal('DOCUMENT_NOT_JSON');
      const content = JSON.parse(old.body) as { edits?: number };
      const edits = (content.edits ?? 0) + 1;
      const body = JSON.stringify({ ...content, serial, edits });
      draft.set(key, { ...old, body, xattrs: { ...old.xattrs, editor: `${serial}` } });
      return edits;
    },
  }),

  setXattr: operation({
    weight: 5,
    queues: true,
    generate: (dice) => ({
      ...anyKey(dice),
      name: dice.random.pick(XATTR_NAMES),
      serial: dice.serial(),
    }),
    async perform(bucket, { keys: [key], name, serial }, options) {
      const [collection, id] = locate(bucket, key);
      const specs = [MutateInSpec.upsert(name, { serial }, { xattr: true })];
      const all = { ...options, preserveExpiry: true };
      return { results: [await collection.mutateIn(id, specs, all)] };
    },
    effect(draft, { keys: [key], name, serial }) {
      const old = draft.require(key);
      draft.set(key, { ...old, xattrs: { ...old.xattrs, [name]: JSON.stringify({ serial }) } });
    },
  }),

  listPush: structure<number[]>(
    LIST_KEY,
    [],
    (collection, id, item, options) => collection.list(id).push(item, options),
    (items, item) => void items.push(item),
  ),

  queuePush: structure<number[]>(
    LIST_KEY,
    [],
    (collection, id, item, options) => collection.queue(id).push(item, options),
    (items, item) => void items.unshift(item),
  ),

  queuePop: structure<number[]>(
    LIST_KEY,
    [],
    (collection, id, _item, options) => collection.queue(id).pop(options),
    (items) => {
      if (items.length === 0) throw new Refusal('PATH_NOT_FOUND');
      return items.pop();
    },
  ),

  mapSet: structure<Record<string, number>>(
    MAP_KEY,
    {},
    (collection, id, item, options) => collection.map(id).set(`slot${item % 3}`, item, options),
    (members, item) => void (members[`slot${item % 3}`] = item),
  ),

  setAdd: structure<number[]>(
    SET_KEY,
    [],
    (collection, id, item, options) => collection.set(id).add(item, options),
    (items, item) => !items.includes(item) && items.push(item) > 0,
  ),
};
