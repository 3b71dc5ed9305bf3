/** Calls whose result depends on what the document holds. */
import { sleep } from '../../../wal/io/clock.js';
import { locate, verbatim } from '../model/contents.js';
import { type Draft, type Key, Refusal } from '../model/documents.js';
import { bodyOf, contentOf, COUNTER_KEYS, type Dice, expiryOption, flagsOf } from './dice.js';
import { anyKey, keyAndValue, type OneKey, optionsFor, put } from './document-operations.js';
import { type Operation, operation } from './operation.js';

const LOCK_SECONDS: number = 30;
const AS_STORED = { transcoder: verbatim(0) };

function keyAndExpiry(dice: Dice): OneKey & { expiry: number } {
  const { keys } = anyKey(dice);
  return { keys, expiry: dice.expiry(keys[0]) };
}

/** Returns the body. A touch that changes nothing writes nothing. */
function touch(draft: Draft, key: Key, expiry: number): string {
  const old = draft.require(key);
  if (old.expiry !== expiry) draft.set(key, { ...old, expiry });
  return old.body;
}

function counter(method: 'increment' | 'decrement'): Operation {
  return operation({
    weight: 3,
    queues: true,
    generate(dice) {
      const key = dice.random.pick(COUNTER_KEYS);
      const [delta, initial] = [dice.serial(), dice.serial()];
      return { keys: [key] as const, delta, initial, expiry: dice.expiry(key) };
    },
    async perform(bucket, { keys: [key], delta, initial, expiry }, options) {
      const [collection, id] = locate(bucket, key);
      const all = { ...options, initial, expiry: expiryOption(expiry) };
      const result = await collection.binary()[method](id, delta, all);
      return { results: [result], value: result.value };
    },
    effect(draft, { keys: [key], delta, initial, expiry }) {
      const old = draft.get(key);
      const step = method === 'increment' ? delta : -delta;
      const count = old === undefined ? initial : Math.max(0, Number(old.body) + step);
      draft.set(key, { flags: 0, expiry, xattrs: {}, ...old, body: `${count}` });
      return count;
    },
  });
}

function concatenation(method: 'append' | 'prepend'): Operation {
  return operation({
    weight: 3,
    queues: true,
    generate: (dice) => ({ keys: [dice.key()] as const, text: `<${dice.serial()}>` }),
    async perform(bucket, { keys: [key], text }, options) {
      const [collection, id] = locate(bucket, key);
      return { results: [await collection.binary()[method](id, text, options)] };
    },
    effect(draft, { keys: [key], text }) {
      const old = draft.require(key);
      if (old.body.startsWith('{')) throw new Refusal('INVALID_ARGUMENT');
      draft.set(key, { ...old, body: method === 'append' ? old.body + text : text + old.body });
    },
  });
}

export const EDIT_OPERATIONS: Record<string, Operation> = {
  increment: counter('increment'),
  decrement: counter('decrement'),
  append: concatenation('append'),
  prepend: concatenation('prepend'),

  touch: operation({
    weight: 3,
    queues: true,
    generate: keyAndExpiry,
    async perform(bucket, { keys: [key], expiry }, options) {
      const [collection, id] = locate(bucket, key);
      return { results: [await collection.touch(id, expiryOption(expiry), options)] };
    },
    effect: (draft, { keys: [key], expiry }) => void touch(draft, key, expiry),
  }),

  getAndTouch: operation({
    weight: 2,
    queues: true,
    generate: keyAndExpiry,
    async perform(bucket, { keys: [key], expiry }, options) {
      const [collection, id] = locate(bucket, key);
      const all = { ...options, ...AS_STORED };
      const result = await collection.getAndTouch(id, expiryOption(expiry), all);
      return { results: [result], value: result.content };
    },
    effect: (draft, { keys: [key], expiry }) => touch(draft, key, expiry),
  }),

  update: operation({
    weight: 4,
    generate: keyAndValue,
    async perform(bucket, { keys: [key], value }, options, { clock }) {
      const [collection, id] = locate(bucket, key);
      let seen: unknown;
      const change = async (body: string): Promise<string> => {
        seen = body;
        await sleep(clock, value.serial % 3);
        return bodyOf(value);
      };
      const all = { ...options, transcoder: verbatim(flagsOf(value)) };
      return { results: [await collection.update(id, change, all)], value: seen };
    },
    effect(draft, { keys: [key], value }) {
      const { body, expiry } = draft.require(key);
      put(draft, 'replace', key, { ...value, expiry });
      return body;
    },
  }),

  /** Takes a lock, and ends it with a write or an `unlock`. */
  lock: operation({
    weight: 4,
    generate: (dice) => ({ ...keyAndValue(dice), writes: dice.random.chance(0.7) }),
    async perform(bucket, { keys: [key], value, writes }, options, { clock }) {
      const [collection, id] = locate(bucket, key);
      const { cas, content } = await collection.getAndLock(id, LOCK_SECONDS, AS_STORED);
      try {
        if (!writes) return await collection.unlock(id, cas).then(() => ({ value: content }));
        const all = { ...options, ...optionsFor(value), cas };
        return { results: [await collection.replace(id, contentOf(value), all)], value: content };
      } catch (error) {
        // The model has no locks, so none may outlast its call.
        await sleep(clock, LOCK_SECONDS * 1000);
        throw error;
      }
    },
    effect(draft, { keys: [key], value, writes }) {
      const { body } = draft.require(key);
      if (writes) put(draft, 'replace', key, value);
      return body;
    },
  }),
};
