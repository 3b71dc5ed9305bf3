import { readFileSync } from 'node:fs';
import { FileError } from './errors.js';

export function readPem(file: string): string {
  try {
    return readFileSync(file, 'utf8');
  } catch (error) {
    throw new FileError('read', file, error);
  }
}
