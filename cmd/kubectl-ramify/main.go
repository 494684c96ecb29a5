// Command kubectl-ramify is the plugin with which kubectl runs exec, cp and logs on a Sandbox.
package main

import "github.com/ramify-vmm/ramify/cmd/internal/cli"

func main() { cli.MainKubectl() }
