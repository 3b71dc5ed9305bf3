/** `get` with `project`: the values at some paths, in the nesting that they have in the document. */
import { CouchbaseError } from '../../../format/errors.js';
import { Datatype } from '../../../format/record.js';
import { SPECS_MAX } from '../../subdoc/limits.js';
import { locate, valueAt } from '../../subdoc/locate.js';
import { LAST, type Path, type Step } from '../../subdoc/path.js';
import { sharingWalks } from '../../subdoc/shared-walk.js';
import { addressOf, type Body, outcomeOf } from '../../subdoc/spec.js';
import { invalid } from '../arguments.js';
import { ON_COLLECTION } from '../calls/table.js';
import type { CollectionRoute } from '../route.js';
import type { AnyContent, GetResult } from '../results.js';
import { AS_BYTES } from '../values.js';

type Parts<Content> = Content extends object
  ? { [Key in keyof Content]?: Parts<Content[Key]> }
  : Content;

/** Some parts of a document, or null if it has none of those asked for. */
export type Projected<Content> = unknown extends Content ? AnyContent : Parts<Content> | null;

export interface Projecting {
  /** The paths to return. Those that the document lacks are left out. */
  project: string | readonly string[];
}

type Container = Record<Step, unknown>;

interface Found {
  trail: readonly Step[];
  value: unknown;
}

/** @internal */
export async function getProjected(
  route: CollectionRoute,
  key: string,
  project: Projecting['project'],
  withExpiry: boolean,
): Promise<GetResult | undefined> {
  const paths = pathsOf(project);
  const result = await route.call(ON_COLLECTION.get, key, withExpiry, AS_BYTES);
  if (result === undefined) return undefined;
  const isJson = (result.datatype & Datatype.Json) !== 0;
  result.content = projectionOf({ body: result.content, isJson }, paths);
  return result;
}

/** As the SDK reads a body through a path: by its bytes, whatever its flags. */
function wholeBody({ body, isJson }: Body): unknown {
  return isJson ? JSON.parse(body.toString()) : body;
}

/** As in the SDK, a path that does not parse is left out like any other that fails. */
function pathsOf(project: Projecting['project']): Path[] {
  const texts: unknown[] = Array.isArray(project) ? [...project] : [project];
  if (texts.length === 0 || !texts.every((text) => typeof text === 'string')) {
    throw invalid('project', 'one or more paths', project);
  }
  return texts
    .map((text) => addressOf({ op: 'get', path: text, xattr: false }, true).path)
    .filter((path): path is Path => !(path instanceof CouchbaseError));
}

function projectionOf(document: Body, paths: readonly Path[]): unknown {
  if (paths.some(({ steps }) => steps.length === 0)) return wholeBody(document);
  if (!document.isJson) return null;
  // A search of the text compares each name that it passes with every path, so many share one parse.
  const whole = paths.length > SPECS_MAX ? wholeBody(document) : undefined;
  const holder: Container = { content: null };
  sharingWalks(paths, () => {
    for (const path of paths) {
      const found =
        whole === undefined ? findInText(document.body, path) : findInValue(whole, path);
      if (found !== undefined) graft(holder, 'content', found);
    }
  });
  return holder.content;
}

function findInText(text: Buffer, path: Path): Found | undefined {
  const found = outcomeOf(() => {
    const place = locate(text, path);
    if (!place.isFound) return undefined;
    return { trail: place.trail, value: JSON.parse(valueAt(text, place).toString()) };
  });
  return found instanceof CouchbaseError ? undefined : found;
}

function findInValue(root: unknown, { steps }: Path): Found | undefined {
  const trail: Step[] = [];
  let value = root;
  for (const step of steps) {
    if (!canHold(value, step)) return undefined;
    const key = step === LAST ? (value.length as number) - 1 : step;
    if (!Object.hasOwn(value, key)) return undefined;
    trail.push(key);
    value = value[key];
  }
  return { trail, value };
}

/** Puts a value at the end of its trail, which starts from `parent[key]`. */
function graft(parent: Container, key: Step, { trail, value }: Found): void {
  for (const step of trail) {
    const child = Object.hasOwn(parent, key) ? parent[key] : undefined;
    if (!canHold(child, step)) define(parent, key, typeof step === 'number' ? [] : {});
    parent = parent[key] as Container;
    key = step;
  }
  define(parent, key, value);
}

function canHold(value: unknown, step: Step): value is Container {
  if (typeof value !== 'object' || value === null) return false;
  return Array.isArray(value) === (typeof step === 'number');
}

/** Assigning to `__proto__` would set the prototype instead. */
function define(parent: Container, key: Step, value: unknown): void {
  Object.defineProperty(parent, key, {
    value,
    enumerable: true,
    writable: true,
    configurable: true,
  });
}
