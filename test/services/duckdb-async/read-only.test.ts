import { afterEach } from 'vitest';
import { tempFolder } from '../../support/project.js';
import { testReadOnlyQueries } from '../../support/read-only.js';
import { destination, release } from './target.mjs';

afterEach(release);
testReadOnlyQueries(() => destination(tempFolder()));
