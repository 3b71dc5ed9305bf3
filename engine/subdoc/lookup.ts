/** Several reads of one revision, each of which succeeds or fails by itself. */
import type { CouchbaseError } from '../../format/errors.js';
import type { DocumentView } from '../store/index.js';
import { bytesIn } from './binary-value.js';
import { countItems, locate, locateExisting, valueAt } from './locate.js';
import { VIRTUAL_XATTRS } from './metadata.js';
import type { Path } from './path.js';
import { sharingWalks } from './shared-walk.js';
import {
  type Address,
  addressOf,
  checkSpecCount,
  jsonOf,
  outcomeOf,
  pathOf,
  type Spec,
} from './spec.js';
import { wrapXattr } from './xattrs.js';

export interface LookupSpec extends Spec {
  op: 'get' | 'exists' | 'count';
}

export interface Lookup extends Address {
  op: LookupSpec['op'];
  isBinary: boolean;
}

/**
 * `get` gives JSON text, or for the empty path the body, whatever it holds. The bytes last as long
 * as the document's. `exists` gives a boolean, and `count` a number.
 */
export type LookupOutcome = Buffer | boolean | number | CouchbaseError;

/** Throws InvalidArgumentError for what refuses the whole call. */
export function planLookups(specs: readonly LookupSpec[]): Lookup[] {
  checkSpecCount(specs.length);
  return specs.map((spec) => {
    const { path, xattrKey } = addressOf(spec, spec.op !== 'exists');
    return { op: spec.op, path, xattrKey, isBinary: spec.isBinary === true };
  });
}

/** Gives the outcomes in the order of the lookups. */
export function lookUpAll(
  document: DocumentView,
  lookups: readonly Lookup[],
  nowSeconds: number,
): LookupOutcome[] {
  return sharingWalks(
    lookups.map(({ path }) => path),
    () => lookups.map((lookup) => lookUp(document, lookup, nowSeconds)),
  );
}

function lookUp(document: DocumentView, lookup: Lookup, nowSeconds: number): LookupOutcome {
  return outcomeOf(() => {
    const { op, xattrKey } = lookup;
    const path = pathOf(lookup);
    if (op === 'get' && path.steps.length === 0) return document.body;
    const text =
      xattrKey === undefined ? jsonOf(document) : xattrText(document, xattrKey, path, nowSeconds);
    if (op === 'exists') return locate(text, path).isFound;
    if (op === 'count') return countItems(text, path);
    const value = valueAt(text, locateExisting(text, path));
    return lookup.isBinary ? bytesIn(value, path) : value;
  });
}

function xattrText(document: DocumentView, key: string, path: Path, nowSeconds: number): Buffer {
  const virtual = VIRTUAL_XATTRS.get(key);
  if (virtual === undefined) return wrapXattr(key, document.xattrs.get(key));
  return Buffer.from(JSON.stringify({ [key]: virtual(document, path.steps[1], nowSeconds) }));
}
