#pragma once
/* For `main` and other functions that are parsed but never run. */
