/**
 * A file system at one instant. Every file and directory is there twice: as the cache shows it and
 * as the disk holds it, with the changes that lie between. Nothing in an image ever changes, so
 * images share nearly all their memory and one can be taken at every call.
 */
import { Content } from './content.js';

export type Inode = number;
export const ROOT: Inode = 0;

/** Bytes written at a position, or with none, the file cut or extended to it. */
export interface FileChange {
  position: number;
  bytes?: Buffer;
}

/** Names that are set or removed in one atomic step, as by a rename. */
export type NameChange = readonly (readonly [name: string, inode: Inode | undefined])[];
export type Names = ReadonlyMap<string, Inode>;

export interface FileNode {
  readonly kind: 'file';
  readonly cached: Content;
  readonly durable: Content;
  readonly unsynced: readonly FileChange[];
  readonly hasLostPages?: true;
}

export interface DirectoryNode {
  readonly kind: 'directory';
  readonly cached: Names;
  readonly durable: Names;
  readonly unsynced: readonly NameChange[];
}

export type Node = FileNode | DirectoryNode;

export interface Image {
  readonly nodes: ReadonlyMap<Inode, Node>;
  /** What the last file to be removed or emptied held. Its blocks may turn up in another file. */
  readonly freed: Content;
}

export function syncedFile(content: Content): FileNode {
  return { kind: 'file', cached: content, durable: content, unsynced: [] };
}

export function syncedDirectory(names: Names): DirectoryNode {
  return { kind: 'directory', cached: names, durable: names, unsynced: [] };
}

export const BLANK_IMAGE: Image = {
  nodes: new Map([[ROOT, syncedDirectory(new Map())]]),
  freed: Content.EMPTY,
};

export function withFileChanges(content: Content, changes: readonly FileChange[]): Content {
  let changed = content;
  for (const { position, bytes } of changes) {
    changed = bytes === undefined ? changed.resized(position) : changed.written(position, bytes);
  }
  return changed;
}

export function withNameChanges(names: Names, changes: readonly NameChange[]): Names {
  if (changes.length === 0) return names;
  const changed = new Map(names);
  for (const change of changes) {
    for (const [name, inode] of change) {
      if (inode === undefined) changed.delete(name);
      else changed.set(name, inode);
    }
  }
  return changed;
}

/** The nodes that have a name, or could have one after a power cut. */
export function reachable(nodes: ReadonlyMap<Inode, Node>): Map<Inode, Node> {
  const found = new Map<Inode, Node>();
  const visit = (inode: Inode | undefined): void => {
    if (inode === undefined || found.has(inode)) return;
    const node = nodes.get(inode)!;
    found.set(inode, node);
    if (node.kind === 'file') return;
    node.durable.forEach(visit);
    for (const change of node.unsynced) for (const [, named] of change) visit(named);
  };
  visit(ROOT);
  return found;
}

/** Every file that the cache shows, by path. */
export function filesOf(
  nodes: ReadonlyMap<Inode, Node>,
  inode: Inode = ROOT,
  path: string = '',
): { path: string; inode: Inode; file: FileNode }[] {
  const node = nodes.get(inode)!;
  if (node.kind === 'file') return [{ path, inode, file: node }];
  return [...node.cached].flatMap(([name, child]) => filesOf(nodes, child, `${path}/${name}`));
}

/** As if whatever has such a name had never been made. */
export function without(image: Image, unwanted: RegExp): Image {
  const kept = (names: Names): Names =>
    new Map([...names].filter(([name]) => !unwanted.test(name)));
  const nodes = new Map(image.nodes);
  for (const [inode, node] of nodes) {
    if (node.kind === 'file') continue;
    const unsynced = node.unsynced.filter(
      (change) => !change.some(([name]) => unwanted.test(name)),
    );
    nodes.set(inode, { ...node, cached: kept(node.cached), durable: kept(node.durable), unsynced });
  }
  return { ...image, nodes: reachable(nodes) };
}
