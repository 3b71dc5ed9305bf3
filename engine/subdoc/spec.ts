/** What lookups and mutations share: where a spec points, and the checks that refuse a whole call. */
import { CouchbaseError, InvalidArgumentError } from '../../format/errors.js';
import { DocumentNotJsonError } from '../../format/subdoc-errors.js';
import { PATH_BYTES_MAX, SPECS_MAX } from './limits.js';
import { VIRTUAL_XATTRS } from './metadata.js';
import { parsePath, type Path, showPath } from './path.js';
import { checkXattrKey } from './xattrs.js';

export interface Spec {
  op: string;
  path: string;
  xattr: boolean;
  /** The value at this path of an xattr is any bytes, as `binary-value.ts` keeps them. */
  isBinary?: boolean;
}

export interface Address {
  /** A path that does not parse fails its own spec, in its turn, and not the call. */
  path: Path | CouchbaseError;
  /** Undefined for the body. */
  xattrKey: string | undefined;
}

export interface Body {
  body: Buffer;
  isJson: boolean;
}

export function checkSpecCount(count: number): void {
  if (count >= 1 && count <= SPECS_MAX) return;
  throw new InvalidArgumentError(`a call takes from 1 to ${SPECS_MAX} specs, not ${count}`);
}

export function addressOf(spec: Spec, acceptsRoot: boolean): Address {
  const bytes = Buffer.byteLength(spec.path);
  if (bytes > PATH_BYTES_MAX) {
    throw new InvalidArgumentError(
      `a path may have at most ${PATH_BYTES_MAX} bytes, and ${showPath(spec.path)} has ${bytes}`,
    );
  }
  if (bytes === 0 && !acceptsRoot) {
    throw new InvalidArgumentError(`${spec.op} needs a path that is not empty`);
  }
  if (spec.isBinary && !spec.xattr) {
    throw new InvalidArgumentError('only a value in an xattr can be binary');
  }
  const path = outcomeOf(() => parsePath(spec.path));
  if (!spec.xattr) return { path, xattrKey: undefined };

  const xattrKey =
    path instanceof CouchbaseError ? spec.path.split(/[.[]/, 1)[0]! : `${path.steps[0]}`;
  checkXattrKey(spec.path, xattrKey);
  if (xattrKey.startsWith('$') && !VIRTUAL_XATTRS.has(xattrKey)) {
    throw new InvalidArgumentError(
      `${JSON.stringify(xattrKey)} is not a virtual xattr: those are ${[...VIRTUAL_XATTRS.keys()].join(', ')}`,
    );
  }
  return { path, xattrKey };
}

export function pathOf({ path }: Address): Path {
  if (path instanceof CouchbaseError) throw path;
  return path;
}

export function jsonOf({ body, isJson }: Body): Buffer {
  if (isJson) return body;
  throw new DocumentNotJsonError('the document is not JSON, so no path leads into it');
}

/** Returns the typed error that `step` throws. Any other is a bug, and is thrown on. */
export function outcomeOf<Result>(step: () => Result): Result | CouchbaseError {
  try {
    return step();
  } catch (error) {
    if (error instanceof CouchbaseError) return error;
    throw error;
  }
}
