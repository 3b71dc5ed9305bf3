/** Calls on whole documents. */
import type { InsertOptions } from '../../../engine/api/options.js';
import { locate, readRevision, verbatim } from '../model/contents.js';
import { type Draft, type Key, Refusal } from '../model/documents.js';
import { ALL_KEYS, bodyOf, type Dice, expiryOption, flagsOf, type Value } from './dice.js';
import { type Operation, operation } from './operation.js';

export interface OneKey {
  keys: [Key];
}

export function anyKey(dice: Dice): OneKey {
  return { keys: [dice.random.pick(ALL_KEYS)] };
}

export function keyAndValue(dice: Dice): OneKey & { value: Value } {
  const key = dice.key();
  return { keys: [key], value: dice.value(key) };
}

export function optionsFor(value: Value): InsertOptions {
  return { transcoder: verbatim(flagsOf(value)), expiry: expiryOption(value.expiry) };
}

/** The effect of each call that stores a whole body. */
export function put(
  draft: Draft,
  method: 'insert' | 'upsert' | 'replace',
  key: Key,
  value: Value,
): void {
  const old = method === 'replace' ? draft.require(key) : draft.get(key);
  if (method === 'insert' && old !== undefined) throw new Refusal('DOCUMENT_EXISTS');
  const { expiry } = value;
  draft.set(key, { body: bodyOf(value), flags: flagsOf(value), expiry, xattrs: old?.xattrs ?? {} });
}

export function erase(draft: Draft, key: Key): void {
  draft.require(key);
  draft.set(key, undefined);
}

function wholeWrite(method: 'insert' | 'upsert' | 'replace', weight: number): Operation {
  return operation({
    weight,
    queues: true,
    generate: keyAndValue,
    async perform(bucket, { keys: [key], value }, options) {
      const [collection, id] = locate(bucket, key);
      const all = { ...options, ...optionsFor(value) };
      return { results: [await collection[method](id, bodyOf(value), all)] };
    },
    effect: (draft, { keys: [key], value }) => put(draft, method, key, value),
  });
}

export const DOCUMENT_OPERATIONS: Record<string, Operation> = {
  upsert: wholeWrite('upsert', 30),
  insert: wholeWrite('insert', 6),
  replace: wholeWrite('replace', 6),

  remove: operation({
    weight: 10,
    queues: true,
    generate: anyKey,
    async perform(bucket, { keys: [key] }, options) {
      const [collection, id] = locate(bucket, key);
      return { results: [await collection.remove(id, options)] };
    },
    effect: (draft, { keys: [key] }) => erase(draft, key),
  }),

  compareAndSwap: operation({
    weight: 4,
    generate: keyAndValue,
    async perform(bucket, { keys: [key], value }, options) {
      const [collection, id] = locate(bucket, key);
      const { cas } = await collection.get(id);
      const all = { ...options, ...optionsFor(value), cas };
      return { results: [await collection.replace(id, bodyOf(value), all)] };
    },
    effect: (draft, { keys: [key], value }) => put(draft, 'replace', key, value),
  }),

  read: operation({
    weight: 10,
    generate: anyKey,
    perform: async (bucket, { keys: [key] }) => ({
      value: (await readRevision(bucket, key)).document,
    }),
    effect: (draft, { keys: [key] }) => draft.get(key),
  }),
};
