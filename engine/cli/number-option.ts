import { Option } from 'commander';
import { InvalidArgumentError } from '../index.js';
import { quoted } from './output.js';

export function numberOption(flag: string, min: number, description: string): Option {
  return new Option(`${flag} <number>`, description).argParser((text) => {
    if (/^\d{1,15}$/.test(text) && Number(text) >= min) return Number(text);
    throw new InvalidArgumentError(`${flag} takes a whole number from ${min}, not ${quoted(text)}`);
  });
}
