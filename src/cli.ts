#!/usr/bin/env node
import { runCommandLine } from '@millrace/cli';
import { fileURLToPath } from 'node:url';

await runCommandLine(process.argv.slice(2), fileURLToPath(new URL('..', import.meta.url)));
