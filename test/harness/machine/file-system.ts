/** The files of a running machine: an image that changes, with no notion of time or of faults. */
import { Content } from './content.js';
import {
  type DirectoryNode,
  type FileChange,
  type FileNode,
  filesOf,
  type Image,
  type Inode,
  type NameChange,
  type Node,
  reachable,
  ROOT,
  syncedDirectory,
  syncedFile,
  withFileChanges,
  withNameChanges,
} from './image.js';

/** An error as Node's `fs` would throw it. */
export function errno(code: string, syscall: string, path: string): NodeJS.ErrnoException {
  return Object.assign(new Error(`${code}: simulated, ${syscall} '${path}'`), {
    code,
    syscall,
    path,
  });
}

const splitPaths: Map<string, readonly string[]> = new Map();

/** `path` is absolute. What comes before its first separator, a drive on Windows, is the root. */
function namesIn(path: string): readonly string[] {
  let names = splitPaths.get(path);
  if (names === undefined)
    splitPaths.set(path, (names = path.split(/[\\/]/).slice(1).filter(Boolean)));
  return names;
}

interface Place {
  parent: Inode;
  name: string;
  inode: Inode | undefined;
}

export class FileSystem {
  freed: Content;
  readonly #nodes: Map<Inode, Node>;
  #nextInode: Inode = ROOT;

  constructor(image: Image) {
    this.#nodes = new Map(image.nodes);
    this.freed = image.freed;
    for (const inode of image.nodes.keys()) this.#nextInode = Math.max(this.#nextInode, inode + 1);
  }

  get usedBytes(): number {
    return filesOf(this.#nodes).reduce((sum, { file }) => sum + file.cached.length, 0);
  }

  image(): Image {
    return { nodes: reachable(this.#nodes), freed: this.freed };
  }

  file(inode: Inode): FileNode {
    return this.#nodes.get(inode) as FileNode;
  }

  setFile(inode: Inode, file: FileNode): void {
    this.#nodes.set(inode, file);
  }

  exists(path: string, syscall: string): boolean {
    return this.#locate(path, syscall).inode !== undefined;
  }

  findFile(path: string, syscall: string): Inode {
    const inode = this.find(path, syscall);
    if (this.#nodes.get(inode)!.kind !== 'file') throw errno('EISDIR', syscall, path);
    return inode;
  }

  findDirectory(path: string, syscall: string): Inode {
    const inode = this.find(path, syscall);
    if (this.#nodes.get(inode)!.kind !== 'directory') throw errno('ENOTDIR', syscall, path);
    return inode;
  }

  list(path: string): string[] {
    return [...this.#directory(this.findDirectory(path, 'scandir')).cached.keys()].sort();
  }

  create(path: string, kind: Node['kind'], syscall: string): void {
    const { parent, name, inode } = this.#locate(path, syscall);
    if (inode !== undefined) throw errno('EEXIST', syscall, path);
    const node = kind === 'file' ? syncedFile(Content.EMPTY) : syncedDirectory(new Map());
    this.#nodes.set(this.#nextInode, node);
    this.#changeNames(parent, [[name, this.#nextInode++]]);
  }

  change(inode: Inode, change: FileChange): void {
    const file = this.file(inode);
    if (change.bytes === undefined && change.position < file.cached.length) {
      this.freed = file.cached;
    }
    const cached = withFileChanges(file.cached, [change]);
    this.#nodes.set(inode, { ...file, cached, unsynced: [...file.unsynced, change] });
  }

  rename(from: string, to: string): void {
    const inode = this.find(from, 'rename');
    const source = this.#locate(from, 'rename');
    const target = this.#locate(to, 'rename');
    const unlink = [source.name, undefined] as const;
    const link = [target.name, inode] as const;
    if (source.parent === target.parent) return this.#changeNames(source.parent, [unlink, link]);
    this.#changeNames(target.parent, [link]);
    this.#changeNames(source.parent, [unlink]);
  }

  remove(path: string): void {
    this.freed = this.file(this.findFile(path, 'unlink')).cached;
    const { parent, name } = this.#locate(path, 'unlink');
    this.#changeNames(parent, [[name, undefined]]);
  }

  /** Returns what ends the sync. It covers only the changes that were made before it began. */
  beginSync(inode: Inode): () => void {
    const last = this.#nodes.get(inode)!.unsynced.at(-1);
    return () => {
      const node = this.#nodes.get(inode)!;
      const count = (node.unsynced as readonly unknown[]).indexOf(last) + 1;
      if (node.kind === 'file') {
        // Only after a failed sync does the cache hold bytes that no unsynced change accounts for.
        const isWhole = count === node.unsynced.length && !node.hasLostPages;
        const durable = isWhole
          ? node.cached
          : withFileChanges(node.durable, node.unsynced.slice(0, count));
        this.#nodes.set(inode, { ...node, durable, unsynced: node.unsynced.slice(count) });
      } else {
        const durable = withNameChanges(node.durable, node.unsynced.slice(0, count));
        this.#nodes.set(inode, { ...node, durable, unsynced: node.unsynced.slice(count) });
      }
    };
  }

  #directory(inode: Inode): DirectoryNode {
    return this.#nodes.get(inode) as DirectoryNode;
  }

  #changeNames(inode: Inode, change: NameChange): void {
    const directory = this.#directory(inode);
    const cached = withNameChanges(directory.cached, [change]);
    this.#nodes.set(inode, { ...directory, cached, unsynced: [...directory.unsynced, change] });
  }

  find(path: string, syscall: string): Inode {
    const { inode } = this.#locate(path, syscall);
    if (inode === undefined) throw errno('ENOENT', syscall, path);
    return inode;
  }

  #locate(path: string, syscall: string): Place {
    let place: Place = { parent: ROOT, name: '', inode: ROOT };
    for (const name of namesIn(path)) {
      if (place.inode === undefined) throw errno('ENOENT', syscall, path);
      const node = this.#nodes.get(place.inode)!;
      if (node.kind === 'file') throw errno('ENOTDIR', syscall, path);
      place = { parent: place.inode, name, inode: node.cached.get(name) };
    }
    return place;
  }
}
