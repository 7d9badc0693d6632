// The HTTP receiver of Datadog's trace agent, which holds its proxy for profiles.
//
// Usage: agent INTAKE_URL SOCKET_PATH. It listens on that socket and on a free port of loopback,
// and prints the port's address. Its only container tag is the id that it took from the request.
package main

import (
	"fmt"
	"log"
	"net"
	"net/http"
	"net/url"
	"os"

	"github.com/DataDog/datadog-agent/pkg/trace/api"
	"github.com/DataDog/datadog-agent/pkg/trace/config"
	"github.com/DataDog/datadog-agent/pkg/trace/sampler"
	"github.com/DataDog/datadog-agent/pkg/trace/telemetry"
	"github.com/DataDog/datadog-agent/pkg/trace/timing"
	"github.com/DataDog/datadog-go/v5/statsd"
)

// Only a hang should reach this, however busy the machine. The Agent's default is 5.
const timeoutSeconds = 120

// By default every route forwards to Datadog's hosts, so a request for any host but ours is refused.
func sendOnlyTo(conf *config.AgentConfig, intake string) {
	conf.Endpoints = []*config.Endpoint{{Host: intake, APIKey: "test-key"}}
	conf.ProfilingProxy.DDURL = intake + config.ProfilingEndpointPath
	conf.TelemetryConfig = &config.TelemetryConfig{}
	conf.EVPProxy.Enabled = false
	conf.OpenLineageProxy.Enabled = false
	conf.StatsdEnabled = false
	conf.Proxy = func(request *http.Request) (*url.URL, error) {
		if "http://"+request.URL.Host != intake {
			return nil, fmt.Errorf("%s is not the test's intake", request.URL.Host)
		}
		return nil, nil
	}
}

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	conf := config.New()
	sendOnlyTo(conf, os.Args[1])
	conf.ReceiverHost = "127.0.0.1"
	conf.ReceiverPort = listener.Addr().(*net.TCPAddr).Port
	conf.ReceiverSocket = os.Args[2]
	conf.ReceiverTimeout = timeoutSeconds
	conf.ProfilingProxy.ReceiverTimeout = timeoutSeconds
	conf.MaxConnections = 100
	conf.Hostname = "test-host"
	conf.ContainerProcRoot = "/proc"
	conf.ContainerTags = func(id string) ([]string, error) {
		return []string{"container_id:" + id}, nil
	}

	metrics := &statsd.NoOpClient{}
	receiver := api.NewHTTPReceiver(conf, sampler.NewDynamicConfig(), nil, nil, nil,
		telemetry.NewNoopCollector(), metrics, timing.New(metrics))
	receiver.SetTCPListener(listener)
	receiver.Start()
	fmt.Println(listener.Addr())
	select {}
}
