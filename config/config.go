// Package config embeds the example rules.
package config

import _ "embed" // for Example

// ExampleName is how messages name the embedded example.
const ExampleName = "example.yaml"

// Example is served when no rules are given.
//
//go:embed example.yaml
var Example []byte
