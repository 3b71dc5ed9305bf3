/** Collections as the command line names them: `scope.collection`, or `collection` alone. */
import { Option } from 'commander';
import { InvalidArgumentError, type Bucket, type Collection } from '../index.js';
import { checkName, DEFAULT_NAME } from '../store/index.js';
import { quoted } from './output.js';

export interface CollectionPath {
  readonly scope: string;
  readonly name: string;
}

export interface CollectionOptions {
  readonly collection?: CollectionPath;
}

export const DEFAULT_COLLECTION: CollectionPath = { scope: DEFAULT_NAME, name: DEFAULT_NAME };

export function collectionOption(description: string): Option {
  return new Option('-c, --collection <scope.name>', description).argParser(parseCollectionPath);
}

export function parseCollectionPath(text: string): CollectionPath {
  const [, scope = DEFAULT_NAME, name] = /^(?:([^.]+)\.)?([^.]+)$/.exec(text) ?? [];
  if (name === undefined) {
    throw new InvalidArgumentError(`${quoted(text)} is not "collection" or "scope.collection"`);
  }
  return checkedPath(scope, name);
}

export function checkedPath(scope: string, name: string): CollectionPath {
  if (scope !== DEFAULT_NAME) checkName('scope', scope);
  if (name !== DEFAULT_NAME || scope !== DEFAULT_NAME) checkName('collection', name);
  return { scope, name };
}

export function formatCollectionPath({ scope, name }: CollectionPath): string {
  return `${scope}.${name}`;
}

export function collectionAt(
  bucket: Bucket,
  path: CollectionPath = DEFAULT_COLLECTION,
): Collection {
  return bucket.scope(path.scope).collection(path.name);
}

export async function ensureScopes(bucket: Bucket, names: Iterable<string>): Promise<void> {
  const manager = bucket.collections();
  const present = new Set((await manager.getAllScopes()).map(({ name }) => name));
  for (const name of names) if (!present.has(name)) await manager.createScope(name);
}

export async function ensureCollection(bucket: Bucket, path: CollectionPath): Promise<Collection> {
  const manager = bucket.collections();
  const scope = (await manager.getAllScopes()).find(({ name }) => name === path.scope);
  if (scope === undefined) await manager.createScope(path.scope);
  if (!scope?.collections.some(({ name }) => name === path.name)) {
    await manager.createCollection(path.name, path.scope);
  }
  return collectionAt(bucket, path);
}
