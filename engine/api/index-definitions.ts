/** The caller's side of `createIndex` and `listIndexes`. */
import { InvalidArgumentError } from '../../format/errors.js';
import { INDEX_PATHS_MAX } from '../../format/limits.js';
import type { IndexDefinition } from '../../format/manifest.js';
import { TupleCoder } from '../../format/order/index-entry.js';
import { checkName, type IndexProgress } from '../store/index.js';
import { checkBoolean, checkCallback, checkSignal, invalid } from './arguments.js';
import { ON_COLLECTION } from './calls/table.js';
import type { CollectionRoute } from './route.js';
import {
  CALL_OPTION_NAMES,
  type NamesOf,
  type OptionsCheck,
  optionsCheck,
} from './option-names.js';

export interface CreateIndexOptions {
  /** A path, or the paths of a compound index. `tags[]` gives an entry for each element. */
  on: string | readonly string[];
  /** Refuses a write that would give two documents the same values, unless one of those is null. */
  unique?: boolean;
  /** Calls the build off. The promise then rejects with the signal's reason, and there is no index. */
  signal?: AbortSignal;
  /** Called at the start and after each step. If it throws, the build ends with that error. */
  onProgress?: (progress: IndexProgress) => void;
}

export interface IndexInfo {
  name: string;
  on: string[];
  unique: boolean;
}

const OPTION_NAMES: NamesOf<CreateIndexOptions> = {
  on: true,
  unique: true,
  signal: true,
  onProgress: true,
};
const checkCreateOptions: OptionsCheck = optionsCheck('createIndex', {
  ...OPTION_NAMES,
  ...CALL_OPTION_NAMES,
});

/** @internal */
export async function createIndex(
  route: CollectionRoute,
  name: string,
  options: CreateIndexOptions,
): Promise<void> {
  const { on, unique, signal, onProgress } = checkCreateOptions(options);
  await route.call(
    ON_COLLECTION.createIndex,
    checkSignal(signal),
    checkDefinition(name, on!, unique),
    checkCallback('onProgress', onProgress),
  );
}

export function infoOf({ name, paths, unique }: Omit<IndexDefinition, 'id'>): IndexInfo {
  return { name, on: [...paths], unique };
}

export function checkDefinition(
  name: string,
  on: CreateIndexOptions['on'],
  unique: boolean | undefined,
): Omit<IndexDefinition, 'id'> {
  checkName('index', name);
  const count = Array.isArray(on) ? on.length : 1;
  const paths: unknown[] = count > INDEX_PATHS_MAX ? [] : Array.isArray(on) ? [...on] : [on];
  if (paths.length === 0 || !paths.every((path) => typeof path === 'string'))
    throw invalid('on', `a path, or a list of 1 to ${INDEX_PATHS_MAX} paths`, on);
  if (new TupleCoder(paths).spreadingPaths > 1)
    throw new InvalidArgumentError(
      'only one path of an index may have [], since each element gets an entry of its own',
    );
  return { name, paths, unique: checkBoolean('unique', unique, false) };
}
