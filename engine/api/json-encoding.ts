/**
 * The one way in which a caller's value becomes JSON text. It refuses what `JSON.stringify` would
 * turn into something else without a word, such as a Map into `{}` or NaN into `null`.
 *
 * A replacer would make every write several times slower, so the value is walked after it has been
 * written. By then it is known to have no cycle and to be of a finite size. So a getter or a
 * `toJSON` may be called more than once.
 */
import { Blob } from 'node:buffer';
import { types } from 'node:util';
import { EncodingFailureError, InvalidArgumentError } from '../../format/errors.js';
import { showSteps, type Step } from '../subdoc/path.js';
import { show, tagOf } from './arguments.js';

/** A part of a value whose content JSON would not hold. */
interface Loss {
  what: string;
  /** From the part back to the root. */
  steps: Step[];
}

type Members = Record<string, unknown> & { toJSON?: unknown };

/** These keep their content out of reach of JSON, whatever properties they have been given. */
const HIDES_CONTENT: readonly ((value: object) => boolean)[] = [
  types.isMap,
  types.isSet,
  types.isWeakMap,
  types.isWeakSet,
  types.isRegExp,
  types.isPromise,
  types.isNativeError,
  types.isAnyArrayBuffer,
  ArrayBuffer.isView,
  (value) => value instanceof Blob,
];

export function toJson(value: unknown): string {
  let text: string | undefined;
  let loss: Loss | undefined;
  try {
    text = JSON.stringify(value);
    loss = lossIn(value, '');
  } catch (cause) {
    throw unwritable(cause);
  }
  if (text === undefined) {
    throw new InvalidArgumentError(`${show(value)} cannot be stored: JSON has no form for it`);
  }
  if (loss === undefined) return text;
  throw new EncodingFailureError(
    `${placeOf(loss.steps.reverse())} is ${loss.what}, which JSON cannot hold: convert it to plain data first`,
  );
}

/** The typed error for what was thrown while a value was being written or walked. */
export function unwritable(cause: unknown): EncodingFailureError {
  const message = `${(cause as Error)?.message}`;
  const reason = message.includes('call stack size') ? 'it is nested too deeply' : message;
  return new EncodingFailureError(`the value cannot be written as JSON: ${reason}`, { cause });
}

/** For messages. */
export function placeOf(steps: readonly Step[]): string {
  return steps.length === 0 ? 'the value' : `the value at ${showSteps(steps)}`;
}

/** `step` leads to `value` from its parent. */
function lossIn(value: unknown, step: Step): Loss | undefined {
  if (typeof value === 'object' && value !== null) {
    const { toJSON } = value as Members;
    if (typeof toJSON === 'function') {
      if (toJSON === Buffer.prototype.toJSON) return undefined;
      if (toJSON === Date.prototype.toJSON && !Number.isNaN(Number(value))) return undefined;
      const replacement: unknown = toJSON.call(value, `${step}`);
      if (replacement === null && types.isDate(value)) return lossOf('an invalid Date');
      value = replacement;
    }
  }
  if (typeof value === 'number') return Number.isFinite(value) ? undefined : lossOf(`${value}`);
  if (typeof value === 'symbol') return lossOf('a symbol');
  if (typeof value !== 'object' || value === null) return undefined;
  if (Array.isArray(value)) return lossInElements(value);
  if (Object.getPrototypeOf(value) === Object.prototype) return lossInMembers(value as Members);
  return lossInInstance(value as Members);
}

function lossInElements(elements: readonly unknown[]): Loss | undefined {
  for (let index = 0; index < elements.length; index++) {
    const element = elements[index];
    const loss = typeof element === 'string' ? undefined : lossIn(element, index);
    if (loss !== undefined) return under(index, loss);
  }
  return undefined;
}

function lossInMembers(members: Members): Loss | undefined {
  for (const name in members) {
    const member = members[name];
    const loss = typeof member === 'string' ? undefined : lossIn(member, name);
    // JSON leaves out what is inherited.
    if (loss !== undefined && Object.hasOwn(members, name)) return under(name, loss);
  }
  return undefined;
}

/** For an instance of a class, and for any object of another realm, such as a test runner's. */
function lossInInstance(instance: Members): Loss | undefined {
  const tag = tagOf(instance);
  if (tag === 'Number') return lossIn(Number(instance), '');
  if (tag === 'String' || tag === 'Boolean') return undefined;
  if (tag !== 'Object' && HIDES_CONTENT.some((hides) => hides(instance))) {
    return lossOf(`of type ${tag}`);
  }
  const names = Object.keys(instance);
  if (names.length === 0) {
    if (tag !== 'Object') return lossOf(`of type ${tag}`);
    if (!showsPrivateState(instance)) return undefined;
    return lossOf(`of type ${instance.constructor?.name}, with no public field and no toJSON`);
  }
  for (const name of names) {
    const loss = lossIn(instance[name], name);
    if (loss !== undefined) return under(name, loss);
  }
  return undefined;
}

/**
 * An instance with no public field is not really empty if it has getters, can be iterated, or uses
 * private fields. Only the source text of its class shows the last.
 */
function showsPrivateState(instance: object): boolean {
  if (Symbol.iterator in instance || Symbol.asyncIterator in instance) return true;
  for (let level = Object.getPrototypeOf(instance); level; level = Object.getPrototypeOf(level)) {
    if (`${level.constructor}`.includes('this.#')) return true;
    const properties = Object.entries(Object.getOwnPropertyDescriptors(level));
    if (properties.some(([name, { get }]) => get !== undefined && name !== '__proto__'))
      return true;
  }
  return false;
}

function lossOf(what: string): Loss {
  return { what, steps: [] };
}

function under(step: Step, loss: Loss): Loss {
  loss.steps.push(step);
  return loss;
}
