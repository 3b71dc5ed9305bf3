import { setAsideFiles, type Store } from '../store/index.js';

const WATCH_MS: number = 1000;

/** Keeps the list of a store's set-aside files. While it has any, it looks for a user to remove them. */
export class SetAsideWatch {
  files: string[] = [];
  readonly #store: Pick<Store, 'runtime' | 'folder'>;
  readonly #onChange: () => void;
  #cancelTimer: (() => void) | undefined;

  constructor(store: Pick<Store, 'runtime' | 'folder'>, onChange: () => void) {
    this.#store = store;
    this.#onChange = onChange;
  }

  readonly look = (): void => {
    const { runtime, folder } = this.#store;
    const before = this.files.join();
    let isListed = false;
    try {
      this.files = setAsideFiles(runtime.disk, folder);
      isListed = true;
    } catch {
      // Trouble with the disk shows in the store's health. The list stays as it was until the next look.
    }
    this.stop();
    if (!isListed || this.files.length > 0)
      this.#cancelTimer = runtime.clock.after(WATCH_MS, this.look, { keepAlive: false });
    if (this.files.join() !== before) this.#onChange();
  };

  stop(): void {
    this.#cancelTimer?.();
  }
}
